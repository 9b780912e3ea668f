#!/bin/bash
# A ReFactor GNN on your own triples. With introfactor on the PATH:
#
#   sbatch slurm/kg.sbatch data.path=triples.tsv run_dir=runs/graph
#
# Options before the script's name win over the lines below, and arguments after it are settings.
# Run `introfactor prepare kg data.path=triples.tsv` first, or the GPUs wait while rank 0 does it.
#SBATCH --job-name=introfactor-kg
#SBATCH --nodes=2
#SBATCH --ntasks-per-node=4
#SBATCH --gpus-per-node=4
#SBATCH --cpus-per-task=4
#SBATCH --time=4:00:00
#SBATCH --requeue
#SBATCH --open-mode=append

set -e
# Load modules or activate an environment here.

exec introfactor launch "${CONFIG:-kg}" "$@"
