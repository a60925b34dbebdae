"""What is solved and what comes back: the program with its parts, an answer, and a `Solution`."""
