# 135 biomedical concepts (Kok & Domingos 2007).
task: kg
data:
  path: umls
model:
  dim: 512
  n3: 0.005
train:
  epochs: 60
  batch_size: 1024
  eval_every: 55
