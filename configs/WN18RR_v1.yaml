# Inductive WN18RR (Teru, Denis & Hamilton 2020). Test with: introfactor eval RUN --graph WN18RR_v1_ind
task: kg
data:
  path: WN18RR_v1
model:
  dim: 1024
  layers: 3
  n3: 0.05
inference:
  rounds: 32
  restarts: 8
train:
  epochs: 18
  batch_size: 1024
  learning_rate: 0.2
  eval_every: 99
