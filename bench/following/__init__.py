"""Scores following a golden run: faults, healthy runs, quantised layers, and its cost."""
