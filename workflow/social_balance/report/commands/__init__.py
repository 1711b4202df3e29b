"""The printed results of the commands `compare`, `score` and `estimate --precision`."""
