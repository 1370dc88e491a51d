"""Running many fits on local processes or an executor."""
