"""Keeps a task's templates rendered. `steps/templates.py` is the way in."""
