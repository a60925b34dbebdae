"""`newton`: Newton's method for the smooth losses, and the steps that it can take."""
