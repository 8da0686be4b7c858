"""Which GGUF file should I run on this machine, and why?"""

__version__ = "0.1.0"
