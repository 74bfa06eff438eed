"""Many nodes: jobs on Slurm, and a report on whatever results there are."""
