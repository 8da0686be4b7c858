"""The GGUF header and its tensor types. Nothing here loads the engine."""
