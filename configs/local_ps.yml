# Two workers and a parameter server on this machine. It holds no model, so give it after a job:
#   trainrun -c configs/local.yml -c configs/local_ps.yml
#   trainrun -c configs/wdl_clicks.yml -c configs/local_ps.yml --set strategy.dense=allreduce
nodes:
  - host: localhost
    workers: 2
    servers: 1
    chief: true
strategy: ps  # by default with {sync: bsp, dense: server}
