"""Torch7's losses."""
