"""A run: its budget, its search, its shrinking and its findings."""
