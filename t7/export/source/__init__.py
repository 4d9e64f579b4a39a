"""A model as PyTorch source that people can read, with its weights beside it."""

from pathlib import Path


def weights_beside(source: Path) -> Path:
    """Where the source looks for its weights."""
    return source.with_name(source.name.removesuffix(".py") + ".safetensors")
