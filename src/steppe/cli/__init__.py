"""The `steppe` command line. `main` runs the command that `catalog` finds in `commands/`."""
