run_dir: kg
seed: 0
cache_dir: cache
launch:
  timeout: 300.0
  collective_timeout: 1800.0
  backend: auto
  threads: null
  time_margin: 120.0
slurm:
  partition: null
  account: null
  time: null
  options: {}
  prepare_options: {}
  srun_options: {}
  setup: []
  container: null
deepspeed: {}
task: kg
data:
  path: genealogy.txt
  seed: 0
  encoding: utf-8
  columns: null
  delimiter: null
  entities: null
  entity_columns: null
  valid_fraction: null
  test_fraction: null
  target_relations: []
features:
  path: null
  text: null
  encoder: sentence-transformers/all-MiniLM-L6-v2
  max_tokens: 128
  scale: 0.1
  noise: 0.03
model:
  dim: 8
  score: complex
  negatives: 16
  layers: null
  gradient: first_order
  optimizer: adagrad
  step_size: 0.1
  n3: 0.02
  relation_prediction: 0.0
inference:
  rounds: 32
  restarts: null
  negatives: null
train:
  steps: 12
  epochs: 20.0
  batch_size: 64
  micro_batch_size: null
  learning_rate: 0.1
  precision: fp32
  compile: null
  log_every: 1
  eval_every: 3
  patience: null
  checkpoint_every: 1000
  keep_last: 1
  keep_steps: []
  profile_step: null
  eval_queries: 10000
parallel:
  partition: balanced
cache:
  device: auto
