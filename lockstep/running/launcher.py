"""Starting sides, and making sure that nothing of them stays behind."""

import errno
import os
import sys
import tempfile
from collections.abc import Iterator, Mapping
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass
from pathlib import Path

from lockstep.running.devices import FULL_PRECISION, NO_GPU, SHARED_GPU
from lockstep.running.process import Process
from lockstep.running.side import Scratch, Side
from lockstep.running.targets import Target
from lockstep_spec.errors import no_temporary_file

PEER_SHARE = 0.75  # of the time limit, so that workers report a silent peer before they are killed
LOOPBACK = {"darwin": "lo0", "win32": "Loopback Pseudo-Interface 1"}.get(sys.platform, "lo")
ON_LOOPBACK = dict.fromkeys(["GLOO_SOCKET_IFNAME", "NCCL_SOCKET_IFNAME"], LOOPBACK)
HUGE_PAGES = {"GLIBC_TUNABLES": "glibc.malloc.hugetlb=1"}
"""PyTorch allocates large tensors anew at each step, which in small pages can take most of it."""
PORTS_DEFAULTS = SHARED_GPU | FULL_PRECISION | HUGE_PAGES


@dataclass(frozen=True)
class Launcher:
    """Starts sides. They live until the block that made the launcher ends."""

    stack: ExitStack
    scratch: Scratch
    pythons: Mapping[str, str]
    devices: Mapping[str, str]
    timeout: float

    def port(
        self,
        name: str,
        target: Target | None = None,
        device: str = "auto",
        environment: Mapping[str, str] | None = None,
    ) -> Side:
        """`device` is that of all sides, which one that is named for this side overrides."""
        defaults = {k: v for k, v in PORTS_DEFAULTS.items() if k not in os.environ}
        hidden = NO_GPU if self.devices.get(name, device) == "cpu" else {}
        process = self._start(name, name, defaults | hidden | dict(environment or {}))
        return Side(name, [process], self.scratch, self.devices.get(name), target)

    def backend(self, name: str, workers: int = 1, launched: bool = False) -> Side:
        """With `launched`, this is one process of a group that a cluster's launcher has set up."""
        grouped = launched or (workers > 1 and name != "numpy")
        if name == "torch" and workers > 1:
            # A file is the rendezvous, because PyTorch's TCP store listens on every interface.
            # Its path is not escaped as a URL's, since PyTorch would not undo that.
            group = {
                "LOCKSTEP_RENDEZVOUS": f"file://{self.scratch.path()}",
                "WORLD_SIZE": str(workers),
                "TORCH_NCCL_BLOCKING_WAIT": "1",  # or a timeout kills the worker that waits
                **ON_LOOPBACK,
            }
            ranks = [{"RANK": str(rank), "LOCAL_RANK": str(rank)} for rank in range(workers)]
            processes = [self._start(name, f"{name} worker {r['RANK']}", group | r) for r in ranks]
        else:  # TensorFlow's local workers are replicas in one process, though NCCL has sockets
            processes = [
                self._start(name, name, {} if launched else {"TF_CONFIG": "{}"} | ON_LOOPBACK)
            ]
        return Side(name, processes, self.scratch, self.devices.get(name), grouped=grouped)

    def _start(self, side: str, name: str, environment: Mapping[str, str]) -> Process:
        patience = {"LOCKSTEP_PEER_SECONDS": str(PEER_SHARE * self.timeout)}
        process = Process(name, self.pythons.get(side), self.timeout, {**environment, **patience})
        self.stack.callback(process.close)
        return process


@contextmanager
def launching(
    pythons: Mapping[str, str], devices: Mapping[str, str], timeout: float
) -> Iterator[Launcher]:
    """However the block ends, no process and no temporary file stays behind."""
    folder = None
    try:
        with ExitStack() as stack:
            folder = stack.enter_context(tempfile.TemporaryDirectory(prefix="lockstep-"))
            yield Launcher(stack, Scratch(Path(folder)), pythons, devices, timeout)
    except OSError as error:
        if folder and error.errno not in (errno.ENOSPC, errno.EDQUOT, errno.EFBIG):
            raise
        raise no_temporary_file(error) from None
