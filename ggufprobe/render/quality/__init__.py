"""The evidence on quality in a `compare` record, one measurement in each file."""
