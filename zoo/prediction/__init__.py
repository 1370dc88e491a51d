"""Predictions of counts at new and held-out rows."""
