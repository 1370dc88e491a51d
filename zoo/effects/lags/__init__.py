"""Relative risks and curves of a lagged exposure."""
