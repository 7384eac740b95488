"""How fast numprobe is, beside msprobe. Every figure is a ratio within one run."""
