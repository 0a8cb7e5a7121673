"""Starting sides, and making sure that nothing of them stays behind."""

import errno
import sys
import tempfile
from collections.abc import Iterator, Mapping
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass
from pathlib import Path

from lockstep.running.process import Process
from lockstep.running.side import Scratch, Side
from lockstep.running.targets import Target
from lockstep_spec import InputError

PEER_SHARE = 0.75  # of the time limit, so that workers report a silent peer before they are killed


@dataclass(frozen=True)
class Launcher:
    """Starts sides. They live until the block that made the launcher ends."""

    stack: ExitStack
    scratch: Scratch
    pythons: Mapping[str, str]
    devices: Mapping[str, str]
    timeout: float

    def port(self, name: str, target: Target | None = None) -> Side:
        return Side(
            name, [self._start(name, name, {})], self.scratch, self.devices.get(name), target
        )

    def backend(self, name: str, workers: int = 1, launched: bool = False) -> Side:
        """With `launched`, this is one process of a group that a cluster's launcher has set up."""
        grouped = launched or (workers > 1 and name != "numpy")
        if name == "torch" and workers > 1:
            # A file is the rendezvous, because PyTorch's TCP store listens on every interface.
            # Its path is not escaped as a URL's, since PyTorch would not undo that.
            loopback = "lo0" if sys.platform == "darwin" else "lo"
            group = {
                "LOCKSTEP_RENDEZVOUS": f"file://{self.scratch.path()}",
                "WORLD_SIZE": str(workers),
                "GLOO_SOCKET_IFNAME": loopback,
                "NCCL_SOCKET_IFNAME": loopback,
            }
            ranks = [{"RANK": str(rank), "LOCAL_RANK": str(rank)} for rank in range(workers)]
            processes = [self._start(name, f"{name} worker {r['RANK']}", group | r) for r in ranks]
        else:  # TensorFlow's local workers are replicas in one process, which opens no port
            processes = [self._start(name, name, {} if launched else {"TF_CONFIG": "{}"})]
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
        raise InputError(
            f"Cannot write a temporary file: {error.strerror}. Set TMPDIR to a folder with room."
        ) from None
