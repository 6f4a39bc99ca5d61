# A server that keeps the state in SQLite. It obeys its machine's owner, and anyone else only with a
# token. For TLS and ACLs, see docs/guides/security.md.

data_dir  = "/var/lib/steppe"
bind_addr = "10.0.0.1"

server {
  enabled = true
}
