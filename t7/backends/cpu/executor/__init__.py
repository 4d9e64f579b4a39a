"""Jobs for the kernels, their memory, and the threads that run them."""
