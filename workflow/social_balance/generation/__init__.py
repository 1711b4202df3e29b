"""Turns the questions of simulations into answers: the cached client, the judge, the budget and the runner."""
