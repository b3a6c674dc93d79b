# Eight workers: two replicas of a pipeline of two stages, each of which is split in two.
# The model is a small GPT-2, and the text is the licences that every Debian system has.
nodes:
  - host: localhost
    workers: 8
strategy:
  - {name: zero, stage: 1}
  - {name: pipeline, size: 2}
  - {name: tensor_parallel, size: 2}
model: {type: gpt2, n_layer: 4, n_embd: 96, n_head: 4, n_positions: 64, vocab_size: 256}
data: {format: text, train: /usr/share/common-licenses/*, tokenizer: bytes, sequence_length: 64, eval_fraction: 0.1}
optimizer: {type: adamw, lr: 2e-3}
train: {batch_size: 16, epochs: 1, clip_grad_norm: 1}
