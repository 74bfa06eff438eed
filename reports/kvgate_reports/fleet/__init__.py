"""Many nodes: jobs on Slurm or Kubernetes, and a report on whatever results there are."""
