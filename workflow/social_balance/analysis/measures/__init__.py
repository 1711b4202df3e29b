"""The measures, one per module. Each computes tidy tables in one Snakemake job, and is listed in the registry."""
