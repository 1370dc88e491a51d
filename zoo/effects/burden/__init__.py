"""Attributable cases, as observed and under scenarios."""
