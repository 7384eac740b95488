"""Accuracy on many architectures of transformers, half of which the judge was never tuned on."""
