"""Recurrent layers, the containers that run them over sequences, and their state."""
