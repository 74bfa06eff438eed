"""The merge gate: what changed between two builds of a kernel."""
