"""Sees operators from C++: no Python runs for them, and PyTorch takes no other ways."""
