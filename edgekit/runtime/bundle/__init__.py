"""The folder that `edgekit export` writes."""
