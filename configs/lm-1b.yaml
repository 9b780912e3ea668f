# A billion parameters on one node, for 8 GPUs of 80 GB:
#   introfactor submit lm-1b data.path=CORPUS --nodes 1 --gpus-per-node 8
task: lm
data:
  tokenizer: openai-community/gpt2
model:
  dim: 2048
  layers: 12
  heads: 16
  context: 4096
  tie_embeddings: true
train:
  tokens: 20_000_000_000
  batch_size: 256
  micro_batch_size: 4
  learning_rate: 4e-4
  warmup_steps: 500
  eval_every: 500
  checkpoint_every: 500
