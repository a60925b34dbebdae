"""Data files in; fitted models out and in."""
