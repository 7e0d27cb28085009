"""From a float ONNX graph to the smallest precision that keeps its accuracy."""
