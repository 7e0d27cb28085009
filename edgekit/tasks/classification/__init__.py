"""One label for each photo, from a fixed set of classes."""
