"""Plots of tables and arrays. Matplotlib is imported lazily."""
