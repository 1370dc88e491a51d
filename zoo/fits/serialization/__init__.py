"""A declaration's tables and values as plain data, and migrations between file formats."""
