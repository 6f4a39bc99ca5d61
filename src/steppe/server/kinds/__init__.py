"""The kinds of stored record that users can list, search for or follow. See `catalog`."""
