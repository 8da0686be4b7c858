"""`sensitivity` and `mix`, and the importance matrix that they share with `compare`."""
