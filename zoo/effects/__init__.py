"""Relative risks and mediation ratios, computed from posterior draws."""
