"""Choosing C and gamma by cross-validation."""
