# 2,034 entities of Wikidata (Safavi & Koutra 2020).
task: kg
data:
  path: codex-s
model:
  dim: 2000
  step_size: 0.05
  n3: 0.01
  relation_prediction: 0.125
train:
  epochs: 56
  batch_size: 1024
  learning_rate: 0.05
  decay_fraction: 0.5
  eval_every: 260
