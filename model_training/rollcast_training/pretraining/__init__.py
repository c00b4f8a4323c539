"""Makes the weights that `auto` starts from: `python -m rollcast_training.pretraining`."""
