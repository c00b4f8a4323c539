"""From raw points to a model's inputs and back: the one preparation for training, files and the service."""
