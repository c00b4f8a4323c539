"""Training, fine-tuning and tuning, on one loop."""
