"""Checksums, which tell a truncated or altered file from the one that was written."""

import hashlib
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

from collector.dataset.schema import Run
from collector.files import sync
from collector.privacy import HIDDEN, secrets_in

_SYNCS_AT_ONCE = 8
_OWN_CHECKSUM = ',"checksum":'


def _signed(body: str) -> str:
    return f'{body}{_OWN_CHECKSUM}"{hashlib.sha256(body.encode()).hexdigest()}"}}\n'


def dump_run(run: Run) -> str:
    return _signed(run.model_dump_json(exclude_none=True).removesuffix("}"))


def checksum(path: Path) -> str:
    with path.open("rb") as file:
        return hashlib.file_digest(file, "sha256").hexdigest()


def _hide_secrets(log: Path, run: Run) -> None:
    """A program may print its own arguments. To hide a shorter text everywhere would garble the log."""
    secrets = [secret for secret in secrets_in(run.command) if len(secret) > len(HIDDEN)]
    if not secrets:
        return
    printed = log.read_bytes()
    for secret in sorted(secrets, key=len, reverse=True):
        printed = printed.replace(secret.encode(errors="replace"), HIDDEN.encode())
        run.cause = run.cause and run.cause.replace(secret, HIDDEN)
    log.write_bytes(printed)


def seal(folder: Path, run: Run) -> None:
    """Write `run.json` with the checksums of the folder's files, and force everything to disk."""
    _hide_secrets(folder / "log.txt", run)
    description = folder / "run.json"
    files = sorted(path for path in folder.rglob("*") if path.is_file() and path != description)
    run.checksums = {path.relative_to(folder).as_posix(): checksum(path) for path in files}
    description.write_text(dump_run(run), encoding="utf-8")
    # Side by side, so that a journalling file system commits them together.
    with ThreadPoolExecutor(_SYNCS_AT_ONCE) as pool:
        list(pool.map(sync, [*files, description]))


def damage(folder: Path, run: Run) -> list[str]:
    """A sentence for each of the run's files that is not as it was written."""
    problems = []
    description = (folder / "run.json").read_text(encoding="utf-8")
    if description != _signed(description.rpartition(_OWN_CHECKSUM)[0]):
        problems.append(f"{folder / 'run.json'} was altered: its checksum differs.")
    for name, expected in run.checksums.items():
        path = folder / name
        if not path.is_file():
            problems.append(f"{path} is missing.")
        elif checksum(path) != expected:
            problems.append(f"{path} was truncated or altered: its checksum differs.")
    return problems
