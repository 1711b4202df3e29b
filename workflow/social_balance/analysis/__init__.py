"""Statistics, algorithms and the measures that turn cell files into tidy tables."""
