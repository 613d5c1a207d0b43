"""`trainbook export`: a finished run's model for ONNX Runtime, with all that it needs to answer."""
