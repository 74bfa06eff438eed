"""kvgate mutate: how many small changes to a right kernel the suites notice."""
