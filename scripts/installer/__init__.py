"""Fills a checkout's .venv, from inside it. Only the standard library is there to begin with."""
