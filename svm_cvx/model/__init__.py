"""What is solved: the problem, its losses, penalty, kernels, constraints and rows."""
