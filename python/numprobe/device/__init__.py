"""What the frameworks share in taking summaries on a device."""
