# A cluster profile. Copy it to ~/.config/introfactor/clusters/default.yaml, and put in your cluster's names.
cache_dir: /scratch/me/introfactor-cache  # every node must be able to write here
slurm:
  partition: gpu
  account: my-project
  time: 4:00:00
  options:
    cpus-per-task: 8
    mem: 200G
  prepare_options:
    partition: cpu
    cpus-per-task: 16
    mem: 64G
  setup:
    - module load cuda
