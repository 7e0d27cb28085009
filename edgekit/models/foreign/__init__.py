"""Models that people already have: checkpoints, torch modules and ONNX graphs."""
