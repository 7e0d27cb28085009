"""Photos on disk, as labelled, cached and augmented pixels."""
