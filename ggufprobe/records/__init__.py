"""The record's types, and their JSON."""
