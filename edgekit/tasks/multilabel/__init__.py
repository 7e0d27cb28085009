"""Any number of labels for each photo, from a fixed set of classes."""
