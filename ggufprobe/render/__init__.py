"""Draws a record as terminal text, Markdown, CSV, JSON or HTML."""
