run_dir: lm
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
task: lm
init_from: null
data:
  path: genealogy.txt
  seed: 0
  encoding: utf-8
  tokenizer: characters
  end_of_text: null
  text_field: text
  valid_fraction: null
  vocab_size: null
model:
  dim: 8
  layers: 1
  heads: 2
  kv_heads: null
  attention: introspective
  paths: 3
  ffn_dim: null
  context: 8
  rope_base: 10000.0
  tie_embeddings: false
train:
  steps: 12
  epochs: null
  batch_size: 4
  micro_batch_size: null
  learning_rate: 0.003
  precision: fp32
  compile: null
  log_every: 1
  eval_every: 3
  patience: null
  checkpoint_every: 1000
  keep_last: 1
  keep_steps: []
  profile_step: null
  tokens: null
  schedule: cosine
  warmup_steps: 2
  decay_fraction: 0.2
  final_rate_ratio: 0.1
  betas:
  - 0.9
  - 0.95
  weight_decay: 0.1
  clip: 1.0
  activation_checkpointing: false
  eval_tokens: 2097152
parallel:
  model_parallel_size: 2
  sequence_parallel: false
  zero_stage: 1
  offload_optimizer: false
