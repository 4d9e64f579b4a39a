"""Files to values, values to modules, and back."""
