"""The process that runs kernels for ``numprobe check``. The engine plans and judges."""
