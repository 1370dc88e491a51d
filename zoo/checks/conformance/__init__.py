"""`zoo.check_model`: what the helpers compute, against plain PyMC."""
