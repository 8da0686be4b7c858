"""The only code that imports llama_cpp, and the worker processes that host it."""
