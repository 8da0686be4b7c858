"""Timing, bytes per token, and what limits decode."""
