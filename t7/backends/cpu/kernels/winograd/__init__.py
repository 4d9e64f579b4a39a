"""Winograd's fast convolution, and its weight gradient."""
