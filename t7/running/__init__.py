"""Running a model on pictures and tensors, from one to very many."""
