# 2,034 entities of Wikidata (Safavi & Koutra 2020).
task: kg
data:
  path: codex-s
model:
  dim: 512
  n3: 0.01
  relation_prediction: 0.125
train:
  epochs: 50
  batch_size: 1024
  eval_every: 130
