"""A declared PyMC model, with the structural hints of its terms."""
