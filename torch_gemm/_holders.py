"""Finds the transformers models that hold some layers, and gives each a config of its own."""

import copy
import gc
import sys
from collections.abc import Iterable
from typing import Any

from torch import nn


def holders_of(layers: Iterable[nn.Module], root: nn.Module) -> list[Any]:
    """Those under `root` and those around it. Each comes before any that holds it."""
    if (modeling := sys.modules.get("transformers.modeling_utils")) is None:
        return []
    kinds = [modeling.PreTrainedModel]
    for kind in kinds:
        kinds += [each for each in kind.__subclasses__() if each not in kinds]
    # A module does not know its parents, but each instance refers to its class.
    found = (*root.modules(), *gc.get_referrers(*kinds))
    models = {id(each): each for each in found if type(each) in kinds and "config" in vars(each)}
    wanted = set(map(id, layers))
    holders = [each for each in models.values() if not wanted.isdisjoint(map(id, each.modules()))]
    return sorted(holders, key=lambda each: len(list(each.modules())))


def unshare_configs(holders: list[Any]) -> None:
    """Other models may have been built from the same config. Submodules follow their model."""
    inner = {
        id(part) for model in holders for child in model.children() for part in child.modules()
    }
    for model in (each for each in holders if id(each) not in inner):
        copies: dict[int, Any] = {}  # It keeps a sub-config the same object as in its parent.
        for module in model.modules():
            for name, value in vars(module).items():
                if isinstance(value, sys.modules["transformers"].PreTrainedConfig):
                    vars(module)[name] = copy.deepcopy(value, copies)
