"""What a model needs, and what it took."""
