"""The arithmetic of bounds and KKT residuals. It knows no form and no solver."""
