"""Models for LIBSVM and ONNX, and the audit of LIBSVM's own."""
