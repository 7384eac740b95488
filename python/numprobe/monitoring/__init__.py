"""``numprobe.monitor``, and what the frameworks' monitors share."""
