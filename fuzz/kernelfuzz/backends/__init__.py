"""Where kernels run: a CUDA device, or a simulated one on the CPU."""
