"""Where kernels run: a CUDA device, or Triton's interpreter on the CPU."""
