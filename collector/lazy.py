"""Packages that load a name when it is first used, since NumPy, Arrow and numba outlast a small job."""

import ast
import sys
from collections.abc import Callable
from importlib import import_module
from pathlib import Path

from collector.errors import unknown


def from_stub(package: str, file: str) -> tuple[Callable[[str], object], Callable[[], list[str]], list[str]]:
    """A package's `__getattr__`, `__dir__` and `__all__`, from the imports in its `__init__.pyi`."""
    stub = ast.parse(Path(file).with_suffix(".pyi").read_bytes())
    imports = (line for line in stub.body if isinstance(line, ast.ImportFrom))
    homes = {each.name: str(line.module) for line in imports for each in line.names}

    def load(name: str) -> object:
        if name not in homes:
            raise AttributeError(str(unknown(f"name in {package}", name, homes)))
        value = getattr(import_module(homes[name]), name)
        setattr(sys.modules[package], name, value)
        return value

    return load, lambda: sorted(homes), sorted(name for name in homes if not name.startswith("_"))
