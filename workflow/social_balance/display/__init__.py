"""Counts a job's progress, passes it to the command, and shows it on the console."""
