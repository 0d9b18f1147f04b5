"""Judges cases that are too large to bring to the host."""
