"""Decoding stored weights, and rounding values as a format would."""
