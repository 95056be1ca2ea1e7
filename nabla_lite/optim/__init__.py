"""Optimisers, with PyTorch's names, arguments and `state_dict` layout."""

from . import lr_scheduler
from ._optimizer import Optimizer
from ._rules import SGD, Adagrad, Adam, AdamW, RMSprop

__all__ = ["SGD", "Adagrad", "Adam", "AdamW", "Optimizer", "RMSprop", "lr_scheduler"]
