"""Summaries on a device, and their way to the host."""
