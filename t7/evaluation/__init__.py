"""Scoring a model on labelled pictures, masks or pairs of pictures."""
