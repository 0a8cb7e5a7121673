"""What a fault needs in order to show: compilation, or a device."""

from lockstep.checking.measured.inquiry import Inquired
from lockstep.recording.plan import Plan
from lockstep.running.subjects import Generator, LiveScript, Subject


def only_with(inquired: Inquired, port: Subject) -> str | None:
    return _compiled_side(inquired) or _device(inquired, port)


def _compiled_side(inquired: Inquired) -> str | None:
    """The inquiry's runs were not compiled."""
    if not inquired.agree(inquired.reference, inquired.port):
        return None
    examination = inquired.examination
    for side, first, again in (
        ("port", examination.port, inquired.port),
        ("reference", examination.base, inquired.reference),
    ):
        if again.trace and again.trace.was_compiled and not inquired.agree(first, again):
            return f"the {side} compiled"
    return None


def _device(inquired: Inquired, port: Subject) -> str | None:
    base, device = inquired.examination.base, inquired.examination.port.device
    if device in (None, "cpu", base.device) or not isinstance(port, Generator | LiveScript):
        return None
    on_cpu = port.on_cpu().record(Plan(inquired.step))
    is_gone = on_cpu.device == "cpu" and inquired.agree(base, on_cpu)
    return f"the port on {device}" if is_gone else None
