"""One module per command: it plans the work, runs it and returns its record."""
