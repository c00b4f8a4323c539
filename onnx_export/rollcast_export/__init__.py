"""From a checkpoint to a bundle of parity-checked ONNX graphs."""
