"""The runtime for NVIDIA GPUs. Importing it needs neither a GPU nor NVIDIA's packages."""
