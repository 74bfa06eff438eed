"""`kvgate repro`: a failing case as one script that needs nothing of kvgate."""
