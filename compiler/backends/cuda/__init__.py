"""The code generator for NVIDIA GPUs: from the loop IR to PTX."""
