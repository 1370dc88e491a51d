"""Samplers and their diagnostics, independent of the epidemiological models."""
