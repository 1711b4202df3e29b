"""Plans and launches Snakemake jobs, and manages the results directory."""
