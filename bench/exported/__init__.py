"""ONNX exports of pretrained models, healthy and with faults."""
