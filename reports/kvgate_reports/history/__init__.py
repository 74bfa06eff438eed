"""A folder of results files, read as series over time."""
