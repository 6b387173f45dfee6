"""Finding a dataset's runs, and reading their descriptions."""

import os
from pathlib import Path

from pydantic import ValidationError

from collector.dataset.schema import Run
from collector.errors import WattrigError
from collector.validation import explain


def subfolders(folder: Path) -> list[str]:
    if not folder.is_dir():
        return []
    return sorted(
        entry.name for entry in os.scandir(folder) if entry.is_dir() and not entry.name.startswith(".")
    )


def read_run(path: str) -> Run:
    try:
        with open(path, "rb", buffering=0) as file:
            return Run.model_validate_json(file.read())
    except FileNotFoundError:
        problem = "is missing"
    except ValidationError as error:
        problem = f"is damaged ({explain(Run, error)})"
    raise WattrigError(f"{path} {problem}. Restore it from a copy, or remove that run's folder.")
