"""Seeing what a file or a network holds: as data, as an outline and as a drawing."""
