"""Surrogates: probabilistic rules that are fitted to a language model's verdicts, and run without the model."""
