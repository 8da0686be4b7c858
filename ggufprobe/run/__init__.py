"""What `bench` and `compare` share: loaded models that take turns, their timing, and the run's progress."""
