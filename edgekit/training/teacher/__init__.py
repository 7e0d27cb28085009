"""Choosing and fitting the teacher, and caching its outputs."""
