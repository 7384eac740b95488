"""Summaries of tensors that lie on an accelerator, taken there and without waiting."""
