"""The folder that `edgekit distill` writes."""
