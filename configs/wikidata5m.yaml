# 4.6 million entities and 20.6 million triples of Wikidata (Wang et al. 2021), for 8 GPUs. Its rates are those that
# work on FB15k-237; they have not been tuned on this graph. Unpack the transductive split into a folder, then:
#   introfactor submit wikidata5m data.path=FOLDER --nodes 2 --gpus-per-node 4
task: kg
model:
  dim: 512
  negatives: 8192
  n3: 0.01
train:
  epochs: 50
  batch_size: 65536
  eval_every: 1260
  checkpoint_every: 1260
  patience: 3
parallel:
  partition: metis
