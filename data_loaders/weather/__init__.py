"""Weather stations' readings, and their assignment to areas."""
