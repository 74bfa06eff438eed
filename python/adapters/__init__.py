"""Kernels that call a public library, if it is installed. `--kernel NAME` loads NAME.py."""
