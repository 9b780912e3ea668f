# 40,943 senses of WordNet (Dettmers et al. 2018).
task: kg
data:
  path: wn18rr
model:
  dim: 512
  negatives: 4096
  n3: 0.1
train:
  epochs: 25
  batch_size: 1024
  eval_every: 850
