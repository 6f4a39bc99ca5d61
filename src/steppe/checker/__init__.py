"""`steppe check`: reports how Nomad job files and agent configuration would run on Steppe."""
