"""Direct and indirect effects, by the g-formula."""
