"""The layers that released models brought with them, a file per origin or family."""
