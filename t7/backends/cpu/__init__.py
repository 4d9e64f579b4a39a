"""Compiled kernels for the CPU, the rules that give them each op, and plans that chain them."""
