# Inductive FB15k-237 (Teru, Denis & Hamilton 2020). Test with: introfactor eval RUN --graph fb237_v1_ind
task: kg
data:
  path: fb237_v1
model:
  dim: 512
  layers: 3
  n3: 0.1
inference:
  rounds: 32
  restarts: 8
train:
  epochs: 24
  batch_size: 1024
  learning_rate: 0.2
  eval_every: 108
