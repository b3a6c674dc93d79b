# Written by trainrun: the merged job, with every default filled in.
device: cpu
model:
  type: gpt2
  from: /old/project/base
data:
  format: text
  train: /old/project/text.txt
  eval_fraction: 0.2
  sequence_length: 16
  shuffle: true
optimizer:
  type: adam
  lr: 0.02
  betas: [0.9, 0.999]
  eps: 1.0e-08
  weight_decay: 0
  decay_biases_and_norms: true
  schedule: {type: constant, warmup_steps: 0}
train:
  batch_size: 4
  steps: 4
  threads: 1
  seed: 1
  clip_grad_norm: 0
  precision: fp32
  tf32: false
  recompute: false
  replay: true
output: text
launch:
  shipped_inputs: [/old/project/base, /old/project/text.txt]
  ssh: builtin
  network: auto
  ports: auto
  grace_period: 5s
  link_timeout: 20s
  rejoin_timeout: 1m
nodes: [{host: localhost, servers: 0, workers: 1, batch_share: 1, chief: true}]
checkpoint:
  every: 10m
  keep: 2
  keep_best: false
  grace_period: 2m
timeout: 10m
max_restarts: 0
loss:
  type: cross_entropy
  label_smoothing: 0
strategy:
  name: allreduce
  bucket_mb: 2
  compression: none
