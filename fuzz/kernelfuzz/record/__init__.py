"""`fuzz record`: watches a program's calls that launch kernels, and writes declarations for them."""
