"""Torch7's file format: bytes to Lua values, and back."""
