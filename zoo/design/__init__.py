"""Conversion of DataFrames to validated arrays."""
