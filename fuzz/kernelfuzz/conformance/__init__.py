"""Small kernels, and what a real GPU computed for them. The CPU backend is held to that recording."""
