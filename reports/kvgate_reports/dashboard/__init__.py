"""The static site: Python writes its data, and static/ draws it."""
