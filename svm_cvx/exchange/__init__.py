"""Models for other systems, and from them: LIBSVM and ONNX."""
