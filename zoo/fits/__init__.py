"""Recording, saving and loading a fit, predictions from it, and running many."""
