"""What a network's weights show of the pictures that it was trained on. See docs/recipes.md.

Each clue gives every convention a cost: its negative log-likelihood, roughly. `weighing` adds them.
"""
