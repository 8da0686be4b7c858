"""Finding and reading GGUF files. Nothing here imports the engine."""
