"""Finding a PyTorch script's models, and naming their tensors."""

import gc
import math
import re
import weakref
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from itertools import takewhile
from typing import Any

import torch
from torch import nn

from lockstep.recording.adapters.variables import script_variables, variable_names
from lockstep.recording.values import Use

WRAPPERS = re.compile(r"^module\.|_orig_mod\.|_checkpoint_wrapped_module\.")

Tensors = Sequence[torch.Tensor]


@dataclass(frozen=True)
class Slot:
    """Where a tensor is kept. It does not keep the tensor's module alive."""

    holder: Mapping[str, torch.Tensor | None]
    """For a buffer, the module's own table, since it may put a new one in the old one's place."""
    role: str
    module_id: int = 0
    classes: tuple[type, ...] = ()
    in_trained_model: bool = True

    @property
    def held(self) -> torch.Tensor:
        tensor = self.holder[self.role]
        assert tensor is not None
        return tensor

    @property
    def tensor(self) -> torch.Tensor:
        tensor = self.held if self.in_trained_model else self.held.detach()  # as a buffer is
        return torch.view_as_real(tensor) if tensor.is_complex() else tensor


@dataclass
class _Model:
    module: weakref.ref[nn.Module]
    prefix: str
    paths: list[str]
    is_trained: bool


class Models:
    """The tensors that optimizers hold, and with `whole` those of every living model too."""

    def __init__(self, optimized: Tensors, whole: bool) -> None:
        self.slots: dict[str, Slot] = {}
        self._models: list[_Model] = []
        roots = _roots(optimized) if whole else {}
        is_one_trained = sum(_is_trained(root, optimized) for root in roots.values()) == 1
        for place, (name, root) in enumerate(roots.items()):
            self._add(root, "" if is_one_trained and not place else self._prefix(name), optimized)
        self._add_bare(optimized)

    @property
    def has_modules(self) -> bool:
        return any(model.is_trained for model in self._models)

    @property
    def tensors(self) -> dict[str, torch.Tensor]:
        """But for those that a lazy module has yet to make."""
        return {k: slot.tensor for k, slot in self.slots.items() if not _is_lazy(slot.held)}

    def follow(self, optimized: Tensors) -> None:
        """A model that is built anew, as in a resume, takes the place of the one that it is like.

        Whatever else begins to train gets new names, which end the recording.
        """
        held = {id(slot.held) for slot in self.slots.values()}
        new = [tensor for tensor in optimized if id(tensor) not in held]
        if self._models and (new or any(model.module() is None for model in self._models)):
            roots, old = _roots(new), list(self._models)
            for name, root in roots.items():
                if not any(id(parameter) in held for parameter in root.parameters()):
                    self._succeed(old, name, root, new)
            self._models = [model for model in self._models if model.module() is not None]
        self._add_bare(new)

    def uses(self, called: Mapping[int, int], trained: set[int]) -> dict[str, Use]:
        """A module that is never called, such as an attention's projection, follows its parent."""
        order = dict(called)
        roots = [root for model in self._models if (root := model.module()) is not None]
        for module in (module for root in roots for module in root.modules()):
            for child in module.children():
                order.setdefault(id(child), order.get(id(module), len(called)))
        return {
            name: Use(
                layer=name.rpartition(".")[0] if slot.classes else name,
                role=slot.role,
                order=order.get(slot.module_id, len(called)) + place / len(self.slots),
                classes=[kind.__name__ for kind in slot.classes],
                in_trained_model=slot.in_trained_model,
                is_frozen=isinstance(slot.held, nn.Parameter) and id(slot.held) not in trained,
            )
            for place, (name, slot) in enumerate(self.slots.items())
        }

    def copies_elsewhere(self) -> Iterator[tuple[str, float]]:
        """The script's variables that hold a copy of each trained tensor, with their distances."""
        slots = [slot for slot in self.slots.values() if not _is_lazy(slot.held)]
        trained = [s.held for s in slots if s.in_trained_model and s.held.requires_grad]
        own = [slot.held for slot in slots] + [t.grad for t in trained if t.grad is not None]
        addresses = set(map(_address, own))
        for name, value in dict(script_variables()).items() if trained else ():
            others = (t for t in _tensors_in(value, 2 * len(slots)) if _address(t) not in addresses)
            # Each search goes on from where the last one ended, so the order must be the same.
            copies = [next((c for c in others if c.shape == t.shape), None) for t in trained]
            pairs = [(c, t) for c, t in zip(copies, trained, strict=True) if c is not None]
            if len(pairs) == len(trained):
                yield (
                    name,
                    math.hypot(*(float((c.detach().to(t) - t.detach()).norm()) for c, t in pairs)),
                )

    def _prefix(self, name: str) -> str:
        """A variable may have the name of another model's layer."""
        is_taken = any(own.startswith(f"{name}.") for own in self.slots)
        return self._prefix(f"{name}_") if is_taken else f"{name}."

    def _succeed(self, old: list[_Model], name: str, root: nn.Module, new: Tensors) -> None:
        """A bystander gives way only once it is gone, since a new one may be just another copy."""
        is_trained = _is_trained(root, new)
        paths = [path for path, _ in _slots(root, is_trained)]
        alike = (model for model in old if (model.paths, model.is_trained) == (paths, is_trained))
        gone_first = sorted(alike, key=lambda model: model.module() is not None)
        if gone_first and (is_trained or gone_first[0].module() is None):
            old.remove(before := gone_first[0])
            self._models.remove(before)
            self._add(root, before.prefix, new)
        elif is_trained:
            self._add(root, self._prefix(name), new)

    def _add(self, root: nn.Module, prefix: str, optimized: Tensors) -> None:
        """A tensor that is tied or shared goes by its first name."""
        is_trained = _is_trained(root, optimized)
        slots, taken = dict(_slots(root, is_trained)), {id(s.held) for s in self.slots.values()}
        self._models.append(_Model(weakref.ref(root), prefix, list(slots), is_trained))
        for path, slot in slots.items():
            if id(slot.held) not in taken:
                taken.add(id(slot.held))
                self.slots[prefix + path] = slot

    def _add_bare(self, optimized: Tensors) -> None:
        held = {id(slot.held) for slot in self.slots.values()}
        bare = [tensor for tensor in optimized if id(tensor) not in held]
        for name, tensor in zip(variable_names(bare, "parameter"), bare, strict=True):
            own = f"{name}{len(self.slots)}" if name in self.slots else name
            self.slots[own] = Slot({name: tensor}, name)


def module_paths() -> dict[int, str]:
    """That of each module within its model, by the module's id."""
    modules = (item for root in _roots([]).values() for item in root.named_modules())
    return {id(module): WRAPPERS.sub("", f"{path}.").removesuffix(".") for path, module in modules}


def _roots(optimized: Tensors) -> dict[str, nn.Module]:
    """The modules with parameters that are part of no other, the trained ones first."""
    script_variables()  # Python holds on to what it last found there
    gc.collect()
    modules = [item for item in gc.get_objects() if issubclass(type(item), nn.Module)]
    modules = [module for module in modules if "_modules" in vars(module)]
    children = {id(child) for module in modules for child in module.children()}
    roots = [m for m in modules if id(m) not in children and any(map(_has_values, m.parameters()))]
    named = zip(variable_names(roots, "model"), roots, strict=True)
    return dict(sorted(named, key=lambda item: (_rank(item[1], optimized), item[0])))


def _rank(root: nn.Module, optimized: Tensors) -> int:
    own = set(map(id, root.parameters()))
    return next((i for i, tensor in enumerate(optimized) if id(tensor) in own), len(optimized))


def _is_trained(root: nn.Module, optimized: Tensors) -> bool:
    return _rank(root, optimized) < len(optimized)


def _slots(root: nn.Module, is_trained: bool) -> Iterator[tuple[str, Slot]]:
    """What a checkpoint would hold, but for masks of infinities, which have no distance."""
    for path, module in root.named_modules():
        prefix = WRAPPERS.sub("", f"{path}." if path else "")
        about = id(module), type(module).__mro__, is_trained
        for role, parameter in module.named_parameters(recurse=False):
            if _has_values(parameter):
                yield prefix + role, Slot({role: parameter}, role, *about)
        for role, buffer in module.named_buffers(recurse=False):
            is_kept = role not in module._non_persistent_buffers_set and not _is_lazy(buffer)
            if is_kept and _has_values(buffer) and not buffer.isinf().any():
                yield prefix + role, Slot(module._buffers, role, *about)


def _tensors_in(value: object, most: int) -> Iterator[torch.Tensor]:
    """Those of a model, a dict or a list that holds nothing else, and not a data set's many."""
    items: Any = value
    items = list(items.parameters()) if issubclass(type(items), nn.Module) else items
    items = list(items.values()) if issubclass(type(items), dict) and len(items) <= most else items
    is_short_list = type(items) is list and len(items) <= most
    return takewhile(
        lambda item: torch.is_tensor(item) and not _is_lazy(item), items if is_short_list else ()
    )


def _address(tensor: torch.Tensor) -> int:
    is_plain = type(tensor) in (torch.Tensor, nn.Parameter) and tensor.layout == torch.strided
    return tensor.data_ptr() if is_plain else id(tensor)


def _is_lazy(tensor: torch.Tensor) -> bool:
    return bool(nn.parameter.is_lazy(tensor))


def _has_values(tensor: torch.Tensor) -> bool:
    return _is_lazy(tensor) or (tensor.numel() > 0 and not tensor.is_meta)
