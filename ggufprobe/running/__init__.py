"""What the jobs that load models share: placement, workers, timing, progress and saving."""
