"""The models. Each file holds a problem class, its forms and its words; table.py lists them."""
