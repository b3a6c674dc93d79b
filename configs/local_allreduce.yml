# Two workers on this machine. It holds no model, so give it after a job, or before a command:
#   trainrun -c configs/local.yml -c configs/local_allreduce.yml
#   trainrun -c configs/local_allreduce.yml python train.py
nodes:
  - host: localhost
    workers: 2
    chief: true
strategy: allreduce
