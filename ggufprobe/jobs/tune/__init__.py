"""`tune`: the fastest settings for one file on this machine."""
