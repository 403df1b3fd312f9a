"""Model files, batch scoring, explanations and ONNX export."""
