# Tiny Shakespeare at the size of nanoGPT's CPU recipe, with the last tenth held out.
task: lm
data:
  path: shakespeare
  tokenizer: characters
model:
  dim: 128
  layers: 4
  heads: 4
  context: 64
train:
  steps: 2000
  batch_size: 12
  learning_rate: 1e-3
  betas: [0.9, 0.99]
  eval_every: 1000
