"""The part of `fuzz record` that runs inside the recorded program."""
