"""PyTorch's graphs, compiled here. Only this package imports `torch`, and only when it is used."""
