"""Turns recorded calls into the text of declarations."""
