"""Rendering a task's templates, and keeping them current while it runs."""
