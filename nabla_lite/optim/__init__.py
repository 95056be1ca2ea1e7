"""Optimisers, with PyTorch's names, arguments and `state_dict` layout."""
