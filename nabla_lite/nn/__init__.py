"""Layers and losses, with PyTorch's names, arguments, layouts and `state_dict` keys."""
