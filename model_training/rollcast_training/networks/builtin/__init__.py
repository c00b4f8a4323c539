"""The built-in model as a PyTorch network: what it is pretrained as, and what `auto` starts from."""
