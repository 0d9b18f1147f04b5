"""Corpus files: their format and their folder."""
