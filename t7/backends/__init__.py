"""What computes a model's ops: the CPU's own kernels, or PyTorch on one of its devices."""
