"""Fine-tuning a model on a folder or a list of images."""
