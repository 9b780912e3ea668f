# A model for graphs of entities that it has not seen: introfactor train kg-inductive data.path=PATH,
# then eval or predict with --graph.
task: kg
model:
  dim: 512
  layers: 6
  n3: null  # by the graph's density
train:
  epochs: 36
  batch_size: 1024
  learning_rate: 0.3
