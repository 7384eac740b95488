"""Comparing runs token by token: its answers on a pretrained model, and its cost."""
