"""Air-quality monitor readings, and their averages by area."""
