"""The parts of `compare`: which files, what to ask of them, how much of it, and asking it."""
