"""Records an ONNX model under ONNX Runtime. It needs no PyTorch."""

try:
    from numprobe.onnx.recording import record
except ModuleNotFoundError as error:
    if error.name not in ("numpy", "onnx", "onnxruntime"):
        raise
    raise ModuleNotFoundError(
        "numprobe.onnx needs two more packages: pip install onnx onnxruntime", name=error.name
    ) from None

__all__ = ["record"]
