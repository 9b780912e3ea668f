# 40,943 senses of WordNet (Dettmers et al. 2018).
task: kg
data:
  path: wn18rr
model:
  dim: 1024
  negatives: 4096
  step_size: 0.2
  n3: 0.1
  relation_prediction: 0.05
train:
  epochs: 18
  batch_size: 1024
  learning_rate: 0.02
  decay_fraction: 0.5
  eval_every: 340
