"""Declaring an op, drawing its cases and loading it from a file or a module."""
