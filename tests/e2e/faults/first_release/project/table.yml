device: cpu
model: {type: wide_deep, embedding_dim: 2, hidden: [4]}
data: {format: csv, train: table.csv, label: label, categorical: [colour], numeric: [size], eval_fraction: 0.25}
optimizer: {type: adam, lr: 0.05}
train: {batch_size: 8, steps: 4, eval_every: 2, threads: 1}
checkpoint: {keep: 1}
output: table
