"""The user's examples and the built-in ones: reading them, chat templates, and scoring replies."""
