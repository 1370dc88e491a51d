"""Rules that reject columns which would give a plausible but wrong result."""
