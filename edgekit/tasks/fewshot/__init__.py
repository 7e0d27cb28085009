"""An embedding, with classes that are given as example photos."""
