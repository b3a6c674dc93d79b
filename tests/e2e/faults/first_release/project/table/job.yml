# Written by trainrun: the merged job, with every default filled in.
device: cpu
model:
  type: wide_deep
  embedding_dim: 2
  hidden: [4]
  activation: relu
  dropout: 0
  sparse: true
data:
  format: csv
  train: /old/project/table.csv
  label: label
  categorical: [colour]
  numeric: [size]
  eval_fraction: 0.25
  decimal: point
  max_bad_rows: 0
  log1p: false
  shuffle_mib: 1024
  shuffle: true
optimizer:
  type: adam
  lr: 0.05
  betas: [0.9, 0.999]
  eps: 1.0e-08
  weight_decay: 0
  decay_biases_and_norms: true
  schedule: {type: constant, warmup_steps: 0}
train:
  batch_size: 8
  steps: 4
  eval_every: 2
  threads: 1
  seed: 1
  clip_grad_norm: 0
  precision: fp32
  tf32: false
  recompute: false
  replay: true
checkpoint:
  keep: 1
  every: 10m
  keep_best: false
  grace_period: 2m
output: table
launch:
  shipped_inputs: [/old/project/table.csv]
  ssh: builtin
  network: auto
  ports: auto
  grace_period: 5s
  link_timeout: 20s
  rejoin_timeout: 1m
nodes: [{host: localhost, servers: 0, workers: 1, batch_share: 1, chief: true}]
timeout: 10m
max_restarts: 0
loss:
  type: cross_entropy
  label_smoothing: 0
strategy:
  name: allreduce
  bucket_mb: 2
  compression: none
