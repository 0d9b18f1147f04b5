"""The backend of a scout: it runs an op's Python on the fake CUDA device, and neither compiles nor runs a kernel."""
