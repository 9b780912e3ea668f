# fb237_v1 with the entities' names as features. Test with: introfactor eval RUN --graph fb237_v1_ind
task: kg
data:
  path: fb237_v1
features:
  # Each entity's id and name, as in data/FB15k-237/entity2text.txt of github.com/yao8839836/kg-bert.
  text: entity2text.txt
model:
  dim: 512
  layers: 3
  n3: 0.05
inference:
  rounds: 16
  restarts: 8
train:
  epochs: 48
  batch_size: 1024
  learning_rate: 0.2
  eval_every: 144
