"""This machine: processors, memory limits and read bandwidth."""
