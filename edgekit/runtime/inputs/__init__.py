"""Finding photos, and decoding them."""
