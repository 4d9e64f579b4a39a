"""The standard recurrent cells, along a whole sequence."""
