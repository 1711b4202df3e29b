"""Measures the false-positive rate of each claim in the report, and the coverage of each interval.

Every module of this package that defines `calibrate_claims(trials: Trials) -> Iterable[Result]` is part of the suite.
"""
