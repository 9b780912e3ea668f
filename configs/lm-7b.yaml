# 6.8 billion parameters on 140 billion tokens, for 64 GPUs of 80 GB on eight nodes. Set data.path to your text.
task: lm
data:
  tokenizer: openai-community/gpt2
model:
  dim: 4096
  layers: 28
  heads: 32
  kv_heads: 8
  context: 4096
train:
  tokens: 140000000000
  batch_size: 1024
  micro_batch_size: 2
  learning_rate: 3e-4
  warmup_steps: 2000
  eval_every: 1000
  checkpoint_every: 250
parallel:
  model_parallel_size: 2
  sequence_parallel: true
  zero_stage: 1
