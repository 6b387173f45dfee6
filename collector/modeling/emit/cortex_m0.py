"""Running emitted C on QEMU's Cortex-M0 board, and counting what each estimate executes."""

import re
import shutil
import tempfile
from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from itertools import groupby, pairwise
from pathlib import Path
from typing import Literal

import numpy as np

from collector.arrays import Doubles
from collector.modeling.emit.counts import Counts
from collector.modeling.emit.quantiser import WATT
from collector.modeling.emit.source import render
from collector.modeling.emit.tools import require, run

Arithmetic = Literal["fixed", "float"]

FLAGS = ("-mcpu=cortex-m0", "-mthumb", "-Os", "-std=c99", "-ffreestanding")

_MODEL_ADDRESS = 0x10000  # the test program lies below it; the model and the compiler's routines, above
_TRACED_ADDRESS = re.compile(rb"Trace [^[]*\[[0-9a-f]+/([0-9a-f]+)/")


@dataclass(frozen=True)
class Cost:
    """Of one estimate, from raw counts to power. Instructions and cycles are the most that any row took."""

    instructions: int
    cycles: int  # by the Cortex-M0's published timings, with the one-cycle multiplier and no wait states
    flash_bytes: int
    stack_bytes: int


def measure(folder: Path, name: str, arithmetic: Arithmetic, counts: Counts) -> tuple[Cost, Doubles]:
    """The cost of the C in `folder`, and the watts that it gave for each row."""
    require("arm-none-eabi-gcc", "arm-none-eabi-objcopy", "qemu-system-arm")
    rows = np.array([values.astype(np.uint64) for values in counts.values()]).T.tolist()
    with tempfile.TemporaryDirectory() as temporary:
        work = Path(temporary)
        shutil.copy(folder / f"{name}.h", work)
        shutil.copy(folder / f"{name}_{arithmetic}.c", work)
        main = render("board.c", name=name, arithmetic=arithmetic, fields=list(counts), rows=rows)
        (work / "0board.c").write_text(main)  # no model's name starts with a digit
        (work / "board.ld").write_text(render("board.ld", model_address=_MODEL_ADDRESS))
        sources = ("0board.c", f"{name}_{arithmetic}.c")
        run(
            work, "arm-none-eabi-gcc", *FLAGS, "-nostdlib", "-Tboard.ld", *sources, "-lgcc", "-o", "board.elf"
        )
        run(work, "arm-none-eabi-objcopy", "-O", "binary", "board.elf", "board.bin")
        *results, stack_bytes = (int(word, 16) for word in _emulate(work).split())
        flash = (work / "board.bin").read_bytes()
        with (work / "trace").open("rb") as trace:
            costs = [(len(path) - 1, _cycles(path, flash)) for path in _estimates(trace)]
    instructions, cycles = np.max(costs, axis=0).tolist()
    words = np.array(results, np.uint32)
    watts = words.view(np.int32) / WATT if arithmetic == "fixed" else words.view(np.float32).astype(float)
    return Cost(instructions, cycles, len(flash) - _MODEL_ADDRESS, stack_bytes), watts


def _emulate(work: Path) -> str:
    is_old = "one-insn-per-tb" not in run(work, "qemu-system-arm", "-help")  # before QEMU 8.1
    stepping = ["-singlestep"] if is_old else ["-accel", "tcg,one-insn-per-tb=on"]
    board = "-M microbit -kernel board.elf -no-reboot -display none -monitor none -serial stdio"
    tracing = f"-d exec,nochain -D trace -dfilter {_MODEL_ADDRESS - 4:#x}..0x3ffff"
    return run(work, "qemu-system-arm", *board.split(), *stepping, *tracing.split())


def _estimates(trace: Iterable[bytes]) -> Iterator[list[int]]:
    """The addresses that each estimate executed, and then 0. A mark just below the model parts them."""
    addresses = (int(found[1], 16) for line in trace if (found := _TRACED_ADDRESS.match(line)))
    for is_model, path in groupby(addresses, lambda address: address >= _MODEL_ADDRESS):
        if is_model:
            yield [*path, 0]


def _cycles(path: list[int], flash: bytes) -> int:
    total = 0
    for address, following in pairwise(path):
        opcode = int.from_bytes(flash[address : address + 2], "little")
        jumps = following != address + 2
        if opcode >= 0xF000:  # bl
            total += 4
        elif opcode & 0xF600 == 0xB400:  # push, pop
            total += 1 + (opcode & 0x1FF).bit_count() + 3 * jumps
        elif opcode & 0xF000 == 0xC000:  # stm, ldm
            total += 1 + (opcode & 0xFF).bit_count()
        elif 0x4800 <= opcode < 0xA000:  # other loads and stores
            total += 2
        else:
            total += 3 if jumps else 1
    return total
