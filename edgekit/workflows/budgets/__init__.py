"""Choosing the student for `distill --latency` and `distill --minutes`."""
