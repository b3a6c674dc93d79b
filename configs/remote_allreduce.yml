# Two hosts that you can reach with ssh; nothing needs installing on them. Put in their names, then:
#   trainrun check -c configs/remote_allreduce.yml
#   trainrun -c job.yml -c configs/remote_allreduce.yml
#   trainrun -c configs/remote_allreduce.yml --set ship=train.py python3 train.py
# docs/clusters.md lists the other keys of a node, such as user, port and identity.
nodes:
  - host: node1.example
    workers: 2
    chief: true
  - host: node2.example
    workers: 2
strategy: allreduce
