"""Reading data files into features, labels and keys."""
