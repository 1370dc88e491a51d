"""Personal exposure as a function of the ambient level."""
