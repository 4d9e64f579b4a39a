"""Torch7's tensor library, written once over t7's ops, so that it both computes and traces."""

from t7.lua.tensors import indexing, matrices, operators

__all__ = ["indexing", "matrices", "operators"]  # importing them declares every function
