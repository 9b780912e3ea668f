# Link prediction on your own graph: introfactor train kg data.path=PATH
task: kg
model:
  dim: 512
  n3: null  # by the graph's density
train:
  epochs: 60
  batch_size: 1024
  patience: 5
