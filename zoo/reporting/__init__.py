"""The parts of a paper besides its main result: sensitivity tables and methods."""
