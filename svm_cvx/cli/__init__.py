"""The command `svm-cvx`.

A command imports what it works with when it runs, so that `--help` and `--version` start at once.
"""
