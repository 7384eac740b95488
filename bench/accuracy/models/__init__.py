"""The architectures. Each module builds a healthy float32 workload from a seed and a rank."""
