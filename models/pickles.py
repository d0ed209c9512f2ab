"""Read a PyTorch file whose weights lie beside other objects, such as a Hydra config, without running any code.

torch's `weights_only` loader does the reading. Each class or function that it does not allow gets an inert stand-in,
so nothing that the file names is imported or called.
"""

from __future__ import annotations

import pickletools
import zipfile
from collections import OrderedDict
from collections.abc import Iterable, Iterator
from pathlib import Path
from typing import Any, ClassVar

import torch
from torch._utils import IMPORT_MAPPING, NAME_MAPPING

# Before torch 1.6, a file began with a magic number, a version, a description of the system, and then its content.
_PICKLES_IN_OLD_FORMAT = 4
_FILLED_BY: dict[str, type] = {"SETITEM": OrderedDict, "SETITEMS": OrderedDict, "APPEND": list, "APPENDS": list}

Instruction = tuple[pickletools.OpcodeInfo, Any, int | None]


class StandIn:
    """Takes an object's place, and drops its content."""

    original: ClassVar[str]
    """The dotted name of what it stands for."""
    container: ClassVar[type | None]
    """What to make instead, if the file adds items to the object. torch adds them only to plain containers."""
    is_module = False

    def __new__(cls, *_arguments: Any) -> Any:
        return super().__new__(cls) if cls.container is None else cls.container()

    def __setstate__(self, state: Any) -> None:
        self.is_module = isinstance(state, dict) and "_parameters" in state


def load_with_stand_ins(file: Path) -> Any:
    stand_ins: list[Any] = [
        (type("StandIn", (StandIn,), {"original": name, "container": container}), name)
        for name, container in _named_globals(_instructions(file)).items()
    ]
    # torch looks among its own globals first, so those that rebuild tensors are not replaced.
    with torch.serialization.safe_globals(stand_ins):
        return torch.load(file, map_location="cpu", weights_only=True)


def _instructions(file: Path) -> Iterator[Instruction]:
    if zipfile.is_zipfile(file):
        with zipfile.ZipFile(file) as archive:
            name = next(name for name in archive.namelist() if name.endswith("/data.pkl"))
            yield from pickletools.genops(archive.read(name))
        return
    with file.open("rb") as stream:
        for _ in range(_PICKLES_IN_OLD_FORMAT):
            yield from pickletools.genops(stream)


def _named_globals(instructions: Iterable[Instruction]) -> dict[str, type | None]:
    """Each class or function that a pickle names, with the kind of container that its objects are filled as.

    This follows the pickle's stack without building anything: an object is represented by the name of its maker.
    """
    containers: dict[str, type | None] = {}
    stack: list[str | None] = []
    marks: list[int] = []
    memo: dict[int, str | None] = {}
    for opcode, argument, _ in instructions:
        if opcode.name == "GLOBAL":
            name = _modern_name(*argument.split(" ", 1))
            containers.setdefault(name, None)
            stack.append(name)
        elif opcode.name == "MARK":
            marks.append(len(stack))
        elif opcode.name in ("BINPUT", "LONG_BINPUT"):
            memo[argument] = stack[-1]
        elif opcode.name in ("BINGET", "LONG_BINGET"):
            stack.append(memo[argument])
        else:
            taken = len(opcode.stack_before)
            if pickletools.markobject in opcode.stack_before:
                del stack[marks.pop() :]
                taken = opcode.stack_before.index(pickletools.markobject)
            operands = [stack.pop() for _ in range(taken)]
            keeps_maker = opcode.name in ("REDUCE", "NEWOBJ", "BUILD", *_FILLED_BY)
            maker = operands[-1] if keeps_maker else None
            if maker is not None and opcode.name in _FILLED_BY:
                containers[maker] = _FILLED_BY[opcode.name]
            stack += [maker] * len(opcode.stack_after)
    return containers


def _modern_name(module: str, name: str) -> str:
    """torch writes pickles with Python 2's names, and looks them up by today's."""
    return ".".join(NAME_MAPPING.get((module, name), (IMPORT_MAPPING.get(module, module), name)))
