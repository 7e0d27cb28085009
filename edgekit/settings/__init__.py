"""Recipes and calibration profiles: strict YAML, checked before any work starts."""
