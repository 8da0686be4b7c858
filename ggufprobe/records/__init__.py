"""The record's types, and saving and loading it."""
