"""The measurements of quality, one in each file, and the verdict that is drawn from them."""
