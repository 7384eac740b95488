"""The MindSpore adapter, and what a MindSpore script may call."""

from numprobe.mindspore.callback import RecordCallback
from numprobe.mindspore.saving import save, save_grad

__all__ = ["RecordCallback", "save", "save_grad"]
