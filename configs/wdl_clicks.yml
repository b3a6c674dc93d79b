# Wide & Deep on a generated click log, which the build writes. For a longer one:
#   build/bin/make_clicks clicks.csv 5000000 76923
#   trainrun -c configs/wdl_clicks.yml -w 2 --set data.train=clicks.csv
model: {type: wide_deep, embedding_dim: 16, hidden: [256, 256]}
data:
  format: csv
  train: ../build/clicks.csv
  eval_fraction: 0.1
  label: click
  numeric: [n1, n2, n3, n4, n5, n6, n7, n8, n9, n10, n11, n12, n13]
  log1p: true
  categorical: [c1, c2, c3, c4, c5, c6, c7, c8, c9, c10, c11, c12, c13,
                c14, c15, c16, c17, c18, c19, c20, c21, c22, c23, c24, c25, c26]
  hash_buckets: 76923 # for each column, so two million rows in all
loss: binary_cross_entropy
optimizer: {type: adagrad, lr: 0.02}
train: {batch_size: 1024, epochs: 1}
