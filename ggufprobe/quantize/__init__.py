"""Making smaller files of a model."""
