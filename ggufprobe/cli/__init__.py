"""One thin module per command: parse, call the job, render. Jobs are imported only when they run."""
