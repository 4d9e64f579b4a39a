"""Ops on PyTorch's tensors, for its devices and its modules."""
