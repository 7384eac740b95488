"""The adapter for PyTorch."""

from numprobe.torch.versions import refuse_unsupported

refuse_unsupported()
