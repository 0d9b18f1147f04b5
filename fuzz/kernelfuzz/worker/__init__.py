"""The child processes and what they say to each other."""
