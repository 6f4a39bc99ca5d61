"""The functions that templates can call. `catalog.py` lists them all."""
