"""What the simulated device was asked to do."""

import sys
from collections import Counter
from dataclasses import dataclass, field


@dataclass
class Traffic:
    """Between host and device, in one phase of a command."""

    batches: int = 0
    bytes_to_device: int = 0
    bytes_to_host: int = 0
    waits: Counter = field(default_factory=Counter)
    """How often each line of the project made the host wait for the device."""

    @property
    def waits_per_batch(self):
        return self.waits.total() / self.batches

    @property
    def bytes_per_batch(self):
        """To the device, and to the host."""
        return self.bytes_to_device / self.batches, self.bytes_to_host / self.batches


@dataclass
class Ledger:
    phases: dict = field(default_factory=dict)
    """The `Traffic` of Lightning's loops, `train`, `validation` and `test`, and of all that is `other`."""
    phase: str = "other"
    operators: dict = field(default_factory=dict)
    """Each operator that ran, as in `aten::add.Tensor`, with the line that first used it."""
    beyond_mps: dict = field(default_factory=dict)
    """Likewise for arguments that MPS does not take, even where it has the operator."""

    @property
    def traffic(self):
        return self.phases.setdefault(self.phase, Traffic())

    def __str__(self):
        lines = []
        for name, traffic in self.phases.items():
            if traffic.batches:
                there, back = traffic.bytes_per_batch
                waits = traffic.waits_per_batch
                lines.append(f"{name}, per batch: {waits:g} waits, {there:,.0f} bytes there and {back:,.0f} back")
        return "\n".join(lines)

    def wait(self):
        self.traffic.waits[calling_line()] += 1

    def note(self, table, name):
        if name not in table:
            table[name] = calling_line()


def calling_line():
    """The innermost line on the stack that belongs to the project, or else to a test."""
    frame = sys._getframe(1)
    while frame is not None:
        module = frame.f_globals.get("__name__", "")
        if module.startswith(("segharness", "tests.")) and not module.startswith(_MACHINERY):
            return f"{module}:{frame.f_lineno}"
        frame = frame.f_back
    return "unknown"


_MACHINERY = tuple(f"{__package__}.{name}" for name in ("ledger", "tensors", "backward", "process"))
