"""Files: data in, models out and in, and models for other systems."""
