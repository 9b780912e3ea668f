# A generated genealogy; `data.path=demo:genealogy:100000` makes a larger one.
task: kg
data:
  path: demo:genealogy
model:
  dim: 128
  n3: 0.02
train:
  epochs: 20
  batch_size: 512
  eval_every: 200
