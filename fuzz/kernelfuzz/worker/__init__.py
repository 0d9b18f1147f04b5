"""The worker process. It draws cases, has its executor run them, and shrinks and explains each failure."""
