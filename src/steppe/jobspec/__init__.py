"""Turns a job file into a valid job: `parse` reads HCL, and `admit` adds defaults and validates."""
