# A small model of your own text: introfactor train lm data.path=corpus.txt
# Bytes need no download and read any language. For more than about 100 MB of text, see lm-125m.
task: lm
data:
  tokenizer: bytes
model:
  dim: 256
  layers: 4
  heads: 4
  context: 256
train:
  steps: 5000
  batch_size: 32
  learning_rate: 1e-3
  warmup_steps: 100
  # A small corpus is soon learnt by heart, and then the best checkpoint is an early one.
  patience: 4
