"""The web UI's files. As a package, they are read from the agent's own copy of the program."""
