"""Sending the runtime to a device, and calling it there."""
