# Two workers that each hold half of the layers.
# The model is a small GPT-2, and the text is the licences that every Debian system has.
nodes:
  - host: localhost
    workers: 2
strategy: {name: pipeline, schedule: 1f1b}
model: {type: gpt2, n_layer: 4, n_embd: 96, n_head: 4, n_positions: 64, vocab_size: 256}
data: {format: text, train: /usr/share/common-licenses/*, tokenizer: bytes, sequence_length: 64, eval_fraction: 0.1}
optimizer: {type: adamw, lr: 2e-3}
train: {batch_size: 16, epochs: 1, clip_grad_norm: 1}
