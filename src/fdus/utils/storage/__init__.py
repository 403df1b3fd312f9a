"""Serialisation of fitted models: the model file format and ONNX graphs."""
