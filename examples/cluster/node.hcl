# A node. It dials the server, and needs no open port of its own.

data_dir = "/var/lib/steppe"

client {
  enabled    = true
  servers    = ["10.0.0.1"]
  join_token = "" # from "steppe node intro create" on the server
}

# Runs programs with no isolation, as the agent's user. The docker and exec drivers need no setting.
plugin "raw_exec" {
  config {
    enabled = true
  }
}
