# A small model of the Python documentation that ships with the interpreter.
task: lm
data:
  path: demo:python-docs
  tokenizer: bytes
model:
  dim: 96
  layers: 2
  heads: 4
  context: 64
train:
  steps: 1000
  batch_size: 16
  learning_rate: 3e-3
  warmup_steps: 50
  eval_every: 250
