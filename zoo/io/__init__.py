"""Saving and loading fits and pooled results."""
