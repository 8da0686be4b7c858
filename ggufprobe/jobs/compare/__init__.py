"""`compare`: what each smaller file gains and loses on this machine, and which to run."""
