"""Several records side by side, and the gate on speed."""
