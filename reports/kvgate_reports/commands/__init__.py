"""One module for each report command; each has `main(argv) -> int`."""
