# A server that keeps the state in SQLite. Whoever can reach its address can run code on the nodes,
# until the cluster is locked: see docs/security.md.

data_dir  = "/var/lib/steppe"
bind_addr = "10.0.0.1"

server {
  enabled = true
}
