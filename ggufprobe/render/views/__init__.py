"""One module per command, each with `view(record, details)`, which lays its record out as blocks."""
