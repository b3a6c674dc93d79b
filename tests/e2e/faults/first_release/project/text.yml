device: cpu
model: {type: gpt2, from: base}
data: {format: text, train: text.txt, eval_fraction: 0.2}
optimizer: {type: adam, lr: 0.02}
train: {batch_size: 4, steps: 4, threads: 1}
output: text
