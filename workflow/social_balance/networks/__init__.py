"""Signed networks: ties, balance tests, file readers, and the initial networks of runs."""
