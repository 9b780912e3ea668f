# 40,943 senses of WordNet (Dettmers et al. 2018).
task: kg
data:
  path: wn18rr
model:
  dim: 1024
  negatives: 4096
  n3: 0.1
  relation_prediction: 0.05
train:
  epochs: 14
  batch_size: 1024
  eval_every: 340
