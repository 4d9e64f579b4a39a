"""Lua values to modules, and back."""
