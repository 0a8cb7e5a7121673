"""Finding a PyTorch script's models, and naming their tensors."""

import gc
import inspect
import re
from collections.abc import Iterator
from dataclasses import dataclass

import torch
from torch import nn

from lockstep.recording.values import Use

WRAPPERS = re.compile(r"^module\.|_orig_mod\.|_checkpoint_wrapped_module\.")


@dataclass(frozen=True)
class Slot:
    """Where a tensor is kept. A module may put a new buffer in the old one's place."""

    module: nn.Module | None
    role: str
    parameter: torch.Tensor | None
    in_trained_model: bool = True

    @property
    def tensor(self) -> torch.Tensor:
        tensor = getattr(self.module, self.role) if self.parameter is None else self.parameter
        if not self.in_trained_model:
            tensor = tensor.detach()  # so that it counts as a buffer
        return torch.view_as_real(tensor) if tensor.is_complex() else tensor


class Models:
    """The tensors that optimizers hold, and with `whole` those of every living model too."""

    def __init__(self, optimized: list[torch.Tensor], whole: bool) -> None:
        self.roots = _roots(optimized) if whole else {}
        self.slots: dict[str, Slot] = {}
        taken: set[int] = set()
        for place, (name, root) in enumerate(self.roots.items()):
            is_trained = _rank(root, optimized) < len(optimized)
            prefix = f"{name}." * (place > 0 or self._trained(optimized) > 1)
            for path, slot in _slots(root, is_trained):
                if id(key := getattr(slot.module, slot.role)) not in taken:
                    taken.add(id(key))
                    self.slots[prefix + path] = slot
        bare = [tensor for tensor in optimized if id(tensor) not in taken]
        names = _variable_names(bare, "parameter")
        self.slots |= {n: Slot(None, n, tensor) for n, tensor in zip(names, bare, strict=True)}

    @property
    def tensors(self) -> dict[str, torch.Tensor]:
        """But for those that a lazy module has yet to make."""
        return {k: slot.tensor for k, slot in self.slots.items() if not _is_lazy(slot.parameter)}

    def holds(self, tensor: torch.Tensor) -> bool:
        return any(slot.parameter is tensor for slot in self.slots.values())

    def resume(self, optimized: list[torch.Tensor]) -> None:
        """The script has built a model anew. One of the same names takes the old one's place."""
        new = [tensor for tensor in optimized if not self.holds(tensor)]
        for name, root in (_roots(new) if new and self.roots else {}).items():
            if _rank(root, new) == len(new):
                continue
            slots = dict(_slots(root, in_trained_model=True))
            prefixes = ["", *(f"{old}." for old in self.roots)]
            same = (p for p in prefixes if any(p + path in self.slots for path in slots))
            if (prefix := next(same, None)) is None:
                self.slots |= {f"{name}.{path}": slot for path, slot in slots.items()}
            else:
                self.slots |= {k: s for p, s in slots.items() if (k := prefix + p) in self.slots}
        # Any that is left would train unseen. As a new name, it ends the recording.
        for tensor in (tensor for tensor in new if not self.holds(tensor) and not self.roots):
            self.slots[name := f"parameter{len(self.slots) + 1}"] = Slot(None, name, tensor)

    def uses(self, called: dict[int, int]) -> dict[str, Use]:
        """A module that is never called, such as an attention's projection, follows its parent."""
        order = dict(called)
        for module in (module for root in self.roots.values() for module in root.modules()):
            for child in module.children():
                order.setdefault(id(child), order.get(id(module), len(called)))
        return {
            name: Use(
                layer=name.rpartition(".")[0] if slot.module else name,
                role=slot.role,
                order=order.get(id(slot.module), len(called)) + place / len(self.slots),
                classes=[kind.__name__ for kind in type(slot.module).__mro__],
                in_trained_model=slot.in_trained_model,
            )
            for place, (name, slot) in enumerate(self.slots.items())
        }

    def _trained(self, optimized: list[torch.Tensor]) -> int:
        return sum(_rank(root, optimized) < len(optimized) for root in self.roots.values())


def _roots(optimized: list[torch.Tensor]) -> dict[str, nn.Module]:
    """The modules with parameters that are part of no other, the trained ones first."""
    gc.collect()
    modules = [item for item in gc.get_objects() if issubclass(type(item), nn.Module)]
    modules = [module for module in modules if "_modules" in vars(module)]
    children = {id(child) for module in modules for child in module.children()}
    roots = [m for m in modules if id(m) not in children and any(map(_has_values, m.parameters()))]
    named = zip(_variable_names(roots, "model"), roots, strict=True)
    return dict(sorted(named, key=lambda item: (_rank(item[1], optimized), item[0])))


def _rank(root: nn.Module, optimized: list[torch.Tensor]) -> int:
    own = set(map(id, root.parameters()))
    return next((i for i, tensor in enumerate(optimized) if id(tensor) in own), len(optimized))


def _slots(root: nn.Module, in_trained_model: bool) -> Iterator[tuple[str, Slot]]:
    """What a checkpoint would hold, but for masks of infinities, which have no distance."""
    for path, module in root.named_modules():
        prefix = WRAPPERS.sub("", f"{path}." if path else "")
        for role, parameter in module.named_parameters(recurse=False):
            if _has_values(parameter):
                yield prefix + role, Slot(module, role, parameter, in_trained_model)
        for role, buffer in module.named_buffers(recurse=False):
            is_kept = role not in module._non_persistent_buffers_set and not _is_lazy(buffer)
            if is_kept and _has_values(buffer) and not buffer.isinf().any():
                yield prefix + role, Slot(module, role, None, in_trained_model)


def _is_lazy(tensor: torch.Tensor | None) -> bool:
    return tensor is not None and nn.parameter.is_lazy(tensor)


def _has_values(tensor: torch.Tensor) -> bool:
    return _is_lazy(tensor) or (tensor.numel() > 0 and not tensor.is_meta)


def _variable_names(items: list[nn.Module] | list[torch.Tensor], otherwise: str) -> list[str]:
    """What the script calls each. The outermost function that knows it has the last word."""
    known: dict[int, str] = {}
    frame = inspect.currentframe()
    while frame := frame and frame.f_back:
        if not frame.f_globals.get("__name__", "").startswith("lockstep."):
            known |= {id(value): name for name, value in frame.f_locals.items()}
    names: list[str] = []
    for number, item in enumerate(items, start=1):
        name = known.get(id(item))
        names.append(name if name and name not in names else f"{otherwise}{number}")
    return names
