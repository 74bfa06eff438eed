"""The ways in which engines and libraries call a kernel, for functions that know no kvgate."""
