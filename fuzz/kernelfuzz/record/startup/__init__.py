"""The folder that `fuzz record` puts on the recorded program's PYTHONPATH."""
