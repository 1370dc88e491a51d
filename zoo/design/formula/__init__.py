"""Parsing formulas and building their design matrices."""
