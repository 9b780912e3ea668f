# 14,541 entities of Freebase (Toutanova & Chen 2015).
task: kg
data:
  path: fb15k-237
model:
  dim: 1024
  negatives: 2048
  step_size: 0.2
  n3: 0.05
  relation_prediction: 4
train:
  epochs: 24
  batch_size: 1024
  learning_rate: 0.05
  decay_fraction: 0.5
  eval_every: 1596
  checkpoint_every: 1596
