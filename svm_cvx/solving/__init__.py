"""`solve`, `certify` and `declare`: which attempts are made, and how an answer is improved."""
