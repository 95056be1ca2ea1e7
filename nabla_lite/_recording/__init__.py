"""How tensors record a graph, when it runs, and how gradients flow back along it."""
