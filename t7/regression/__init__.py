"""Recording what a model computes, and checking later that it still does."""
