# Written by trainrun: the merged job, with every default filled in.
nodes: [{host: localhost, workers: 2}]
strategy: tensor_parallel
device: cpu
model: {type: sequential, layers: [{linear: 5}, gelu, {dropout: 0.2}, {linear: 3}]}
data: {format: npy, train: {inputs: x.npy, labels: y.npy}, eval: {inputs: x.npy, labels: y.npy}}
optimizer: {type: adamw, lr: 0.1}
train: {batch_size: 4, steps: 6}
checkpoint: {every: 3}
