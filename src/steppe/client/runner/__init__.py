"""The runners, which take allocations and their tasks from arrival to removal."""
