"""Declarations: forms that users may change, and that are then solved as they stand."""
