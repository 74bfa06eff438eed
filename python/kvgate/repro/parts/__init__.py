"""The source of these modules is pasted into the script. They import nothing of kvgate."""
