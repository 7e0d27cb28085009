"""Timing and verifying bundles on this machine."""
