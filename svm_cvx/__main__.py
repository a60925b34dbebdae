"""`python -m svm_cvx` is the command `svm-cvx`."""

from svm_cvx.cli.main import main

main()
