# Inductive NELL-995 (Teru, Denis & Hamilton 2020). Test with: introfactor eval RUN --graph nell_v1_ind
task: kg
data:
  path: nell_v1
model:
  dim: 512
  layers: 3
  n3: 0.05
inference:
  rounds: 16
  restarts: 8
train:
  epochs: 18
  batch_size: 1024
  learning_rate: 0.5
  eval_every: 90
