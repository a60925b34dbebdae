"""`solve` and `certify`, and their steps: reduce, scale, run, lift, polish."""
