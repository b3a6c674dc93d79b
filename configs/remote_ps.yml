# Two hosts that you can reach with ssh, each with two workers and a parameter server. Put in their names, then:
#   trainrun check -c configs/remote_ps.yml
#   trainrun -c configs/wdl_clicks.yml -c configs/remote_ps.yml
# docs/parameter-servers.md has the strategy's options, and docs/clusters.md the other keys of a node.
nodes:
  - host: node1.example
    workers: 2
    servers: 1
    chief: true
  - host: node2.example
    workers: 2
    servers: 1
strategy: ps  # by default with {sync: bsp, dense: server}
