"""The ONNX exporter. `lowering.py` rewrites a graph into what ONNX has, and `translations.py` writes that."""
