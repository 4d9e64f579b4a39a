"""Run, fine-tune and regression-test Lua Torch7 models."""

from t7.errors import T7Error

__all__ = ["T7Error"]
