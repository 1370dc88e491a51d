"""A synthetic study with known parameters. It shares no code with the models that it tests."""
