"""The monitors, the surface over them, and personal exposure given that surface."""
