"""Checks that LLM decode kernels are right, safe and fast."""
