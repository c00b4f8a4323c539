"""Makes the weights that `auto` starts from: `python -m model_training.pretraining`."""
