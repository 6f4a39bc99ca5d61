"""The node itself: its identity, its store, and the machine that it runs on."""
