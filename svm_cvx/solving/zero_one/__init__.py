"""The 0/1 loss: its mixed-integer form, a heuristic, the search, and the bounds."""
