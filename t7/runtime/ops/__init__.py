"""The ops that all layers are made of. Each keeps its shape rule, value and gradient together."""
