"""What can be done ahead of time, when the user says that some inputs will not change."""
