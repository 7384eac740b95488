"""Plants known faults in small models and scores what numprobe blames for them."""
