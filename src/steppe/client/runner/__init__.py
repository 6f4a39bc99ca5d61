"""What carries an allocation and its tasks from arrival to removal."""
