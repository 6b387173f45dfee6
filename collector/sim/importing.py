"""Importing the result directories of Sniper, HotSniper and CoMeT."""

import contextlib
import re
from collections import deque
from datetime import UTC, datetime
from itertools import islice
from pathlib import Path, PurePosixPath
from typing import TYPE_CHECKING

from collector.dataset import Dataset, Run, make_run_id
from collector.errors import InputError
from collector.options import AnyPath, checked
from collector.sim.checks import check_ending, check_output
from collector.sim.config import Config
from collector.sim.database import DATABASE, Catalogue, Database
from collector.sim.epochs import BadResult, Epochs, NoEpochs, describe_machine, write_epochs
from collector.sim.logs import LOGS
from collector.sim.notes import SimNote
from collector.sim.results import Result
from collector.sim.snapshots import periodic_snapshots, read_snapshots, read_whole_run
from collector.sim.stock import FEATURES, read_stock

if TYPE_CHECKING:
    from collector.dataset.writer import RunWriter

CONFIG_FILE, CATALOGUE_FILE = "simulator.cfg", "statistics.json"

_BENCHMARK = re.compile(r"([A-Za-z]\w*)-([\w.]+)-(\w+)-(\d{1,4})")
_LOG_LINES_KEPT = 2000
# Causes with which datasets may hold a sound run as a failed one.
_NO_LONGER_FAILURES = ("The run has no per-epoch data", "The run ended before its first usable epoch")


@checked
def import_result(folder: AnyPath, dataset: AnyPath, *, workload: str | None = None) -> tuple[Run, bool]:
    """Store a simulator's result directory as a run, ok or failed. Also tells whether the dataset lacked it.

    The dataset is made if it does not exist. `workload` replaces the name that the files give.
    """
    result = Result(Path(folder))
    if not (result.path("sim.cfg") or result.path(DATABASE)):
        raise InputError(f"{folder} is not a simulator's result directory: it has no sim.cfg or {DATABASE}.")
    dataset, cause = Dataset.create(dataset), None
    try:
        check_output(result)
    except BadResult as failure:
        cause = str(failure)

    run = _describe(result)
    contents = [result.fingerprint(name) for name in ("sim.cfg", DATABASE, *LOGS)]
    emptied = result.path("sim.out") is not None and result.fingerprint("sim.out") == (0, 0)
    run.run_id = make_run_id(run.workload, [contents, cause, emptied])
    if run.run_id in dataset:
        return dataset.run(run.run_id), False
    if dataset.attempts(run.run_id):
        failed = dataset.failure(run.run_id)
        if not (failed.cause or "").startswith(_NO_LONGER_FAILURES):
            return failed, False

    run.workload = workload or run.workload or result.folder.resolve().name
    run.details["imported_from"] = result.folder.resolve().name  # often the only record of the policy
    with dataset.write(run) as writer:
        keep_output(writer, result)
        if cause is None:
            try:
                _store(writer, result)
                return run, writer.commit()
            except InputError as failure:
                cause = str(failure)
        writer.fail(cause)
    return run, True


def _store(writer: "RunWriter", result: Result) -> None:
    run = writer.run
    describe_machine(run, result.config)
    with result.database() as database:
        check_ending(result, database)
        try:
            epochs = _read_epochs(writer, result, database)
        except NoEpochs:
            epochs = read_whole_run(result, database)
            keep_machine(writer, result.config, database.catalogue())
    if not result.outputs:
        run.notes.append(SimNote.NO_CONSOLE.text)
    write_epochs(writer, epochs)


def _read_epochs(writer: "RunWriter", result: Result, database: Database) -> Epochs:
    if len(periodic_snapshots(database)) > 1:
        epochs = read_snapshots(result, database)
        keep_machine(writer, result.config, database.catalogue())
    else:
        epochs = read_stock(result, database)
        writer.run.time = "nominal"
        writer.run.feature_sets = {"cpi": FEATURES} if epochs.counts else {}
    return epochs


def keep_machine(writer: "RunWriter", config: Config, catalogue: Catalogue) -> None:
    """What it takes to price the run again. Paths are left out, as they name the user."""
    settings = {key: "" if value.startswith("/") else value for key, value in config.defaults.items()}
    writer.attach(CONFIG_FILE).write_text(Config(settings, config.lists).dump(), encoding="utf-8")
    writer.attach(CATALOGUE_FILE).write_text(catalogue.model_dump_json(), encoding="utf-8")


def keep_output(writer: "RunWriter", result: Result) -> None:
    """The start and end of the console, which can run to gigabytes."""
    with contextlib.suppress(BadResult):
        for name in result.outputs[:1]:
            lines = result.lines(name)
            start = list(islice(lines, _LOG_LINES_KEPT))
            end = deque(lines, _LOG_LINES_KEPT)
            gap = "[...]\n" if len(end) == _LOG_LINES_KEPT else ""
            writer.log("".join([*start, gap, *end]))


def _describe(result: Result) -> Run:
    """The labels that the files give. None comes from the folder's name, so neither does the run's id."""
    info = result.info
    run = Run(run_id="", source="sniper", command=result.command)
    run.host = info["host"] if isinstance(info.get("host"), str) else None
    with contextlib.suppress(KeyError, TypeError, ValueError, OverflowError, OSError):
        run.started = datetime.fromtimestamp(info["t_start"], UTC)
    listed = " ".join(re.findall(r"benchmarks=(\S+)", " ".join(run.command)))
    with contextlib.suppress(InputError):
        run.source = result.config.flavour
        listed = result.config.get("traceinput/benchmarks") or listed
    if revision := info.get("git_revision"):
        run.versions[run.source] = str(revision)[:8]

    if benchmarks := _BENCHMARK.findall(listed):
        programs = [f"{suite}/{program}" for suite, program, _, _ in benchmarks]
        run.workload = "+".join(dict.fromkeys(programs))
        run.programs = programs if len(programs) > 1 else []
        run.input = "+".join(dict.fromkeys(size for _, _, size, _ in benchmarks))
        run.threads = sum(int(threads) for *_, threads in benchmarks)
    elif "--" in run.command[:-1]:
        run.workload = f"command/{PurePosixPath(run.command[run.command.index('--') + 1]).name}"
    return run
