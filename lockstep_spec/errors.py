"""Failures that a user can act on. Each message names the cause and, where known, the remedy."""


class LockstepError(Exception):
    """Lockstep could not do its job. The command line prints the message and exits with 2."""


class InputError(LockstepError, ValueError):
    """A file, table or option cannot be used as given."""


def no_temporary_file(error: OSError) -> InputError:
    return InputError(
        f"Cannot write a temporary file: {error.strerror}. Set TMPDIR to a folder with room."
    )


class DeviceError(LockstepError):
    """The device, compiler or process group that was asked for is not there."""


class WorkerError(LockstepError):
    """A worker process raised, died or ran out of time."""


class PeerLostError(WorkerError):
    """A data-parallel worker gave up waiting for another one, which is the one at fault."""
