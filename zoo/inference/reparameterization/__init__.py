"""Coordinates in which a declared posterior is easier to sample."""
