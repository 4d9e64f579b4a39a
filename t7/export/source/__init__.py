"""A model as PyTorch source that people can read, with its weights beside it."""
