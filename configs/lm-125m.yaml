# 121 million parameters on 2.5 billion tokens, for 1 GPU of 80 GB or more of them. Set data.path to your text.
task: lm
data:
  tokenizer: openai-community/gpt2
model:
  dim: 768
  layers: 10
  heads: 12
  kv_heads: 4
  context: 1024
  tie_embeddings: true
train:
  tokens: 2500000000
  batch_size: 512
  micro_batch_size: 32
  learning_rate: 6e-4
  warmup_steps: 200
  checkpoint_every: 500
