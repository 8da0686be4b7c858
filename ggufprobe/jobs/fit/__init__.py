"""`fit`: which file fits, at what context, and how fast will it be? It needs only the headers."""
