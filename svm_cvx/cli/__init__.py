"""The command `svm-cvx`."""
