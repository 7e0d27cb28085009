"""From a graph's outputs to an answer."""
