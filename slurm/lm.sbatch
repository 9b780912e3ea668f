#!/bin/bash
# A language model on your own text. With introfactor on the PATH:
#
#   sbatch slurm/lm.sbatch data.path=corpus/ run_dir=runs/text parallel.model_parallel_size=2
#
# Options before the script's name win over the lines below, and arguments after it are settings.
# Run `introfactor prepare lm data.path=corpus/` first, or the GPUs wait while rank 0 does it.
#SBATCH --job-name=introfactor-lm
#SBATCH --nodes=2
#SBATCH --ntasks-per-node=4
#SBATCH --gpus-per-node=4
#SBATCH --cpus-per-task=4
#SBATCH --time=4:00:00
#SBATCH --requeue
#SBATCH --open-mode=append

set -e
# Load modules or activate an environment here.

exec introfactor launch "${CONFIG:-lm}" "$@"
