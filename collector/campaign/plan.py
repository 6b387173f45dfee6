"""Expanding a campaign into runs, checking all of them before any starts."""

import itertools
import math
import os
import random
import re
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from pathlib import Path

from collector.campaign.program import Program
from collector.campaign.spec import Campaign, Sweep, read_campaign
from collector.campaign.suites import Suites
from collector.campaign.target import Case, Target
from collector.columns import FREQUENCY
from collector.dataset.schema import Run, Scalar, make_run_id
from collector.errors import InputError
from collector.execution.workload import Workload
from collector.validation import about

MAX_RUNS = 200_000


@dataclass(frozen=True)
class PlannedRun:
    run_id: str
    case: Case
    variant: Mapping[str, Scalar]
    experiment: str | None  # shared by runs that differ only in their event group

    @property
    def workload(self) -> str:
        return _label(self.case)

    @property
    def input(self) -> str | None:
        return "+".join(workload.input for workload in self.case.workloads if workload.input) or None

    @property
    def threads(self) -> int:
        return sum(workload.threads for workload in self.case.workloads)

    @property
    def sweep(self) -> dict[str, Scalar]:
        frequency = {FREQUENCY: self.case.frequency_mhz} if self.case.frequency_mhz else {}
        return {**frequency, **self.case.overrides}

    def record(self) -> Run:
        """What is known of the run before it starts."""
        names = [workload.name for workload in self.case.workloads]
        return Run(
            run_id=self.run_id,
            workload=self.workload,
            programs=names if len(names) > 1 else [],
            input=self.input,
            threads=self.threads,
            repeat=self.case.repeat,
            sweep=self.sweep,
            experiment=self.experiment,
        )


@dataclass(frozen=True)
class Plan:
    campaign: Campaign
    runs: list[PlannedRun]  # in the order they start
    left_out: list[str]  # why part of the target, such as one host, cannot be used

    def command(self, run: PlannedRun, folder: Path) -> list[str]:
        """The run's exact command, were `folder` its working directory."""
        return self.campaign.target.command(run.case, run.variant, folder)


def plan_campaign(
    campaign: str | os.PathLike[str], *, settings: Mapping[str, object] | None = None, offline: bool = True
) -> Plan:
    """Check a campaign file and list its runs. Offline, this needs no simulator and no host.

    `settings` replace values of the file by dotted key, such as `{"target.root": "/opt/sniper"}`.
    """
    spec = read_campaign(campaign, settings or {})
    target = spec.target
    with about(spec.path):
        suites = Suites(spec.suites, spec.path.absolute().parent, simulated=target.simulated)
        cases: list[tuple[Case, int]] = []
        total = 0
        for sweep in spec.sweeps:
            for case in _cases(sweep, suites):
                cases.append((case, sweep.repeats))
                total = _within_limit(total + sweep.repeats)
        target.check([case for case, _ in cases], offline=offline)
        _within_limit(total * len(target.variants()))
        return Plan(spec, _runs(cases, target), target.left_out())


def _within_limit(runs: int) -> int:
    if runs > MAX_RUNS:
        raise InputError(f"It makes more than {MAX_RUNS:,} runs, the limit. Split it into several campaigns.")
    return runs


def _cases(sweep: Sweep, suites: Suites) -> Iterator[Case]:
    frequencies: Sequence[int | None] = sweep.frequencies or [None]
    points = _within_limit(len(frequencies) * math.prod(map(len, sweep.config.values())))
    overrides = [
        dict(zip(sweep.config, values, strict=True)) for values in itertools.product(*sweep.config.values())
    ]
    for entry in sweep.workloads or ():
        members = [_Member.parse(text, suites) for text in entry.split("+")]
        choices = math.prod(len(member.programs) for member in members)
        _within_limit(points * choices * len(sweep.inputs or [0]) * len(sweep.threads or sweep.cores or [0]))
        for workloads in _mixes(members, sweep):
            for frequency, override in itertools.product(frequencies, overrides):
                yield Case(workloads, frequency, override, repeat=0)


@dataclass(frozen=True)
class _Member:
    """`suite/program:input:threads`, alone or as part of a mix. What it leaves out comes from the sweep."""

    programs: Mapping[str, Program]
    input: str | None
    threads: int | None

    @classmethod
    def parse(cls, text: str, suites: Suites) -> "_Member":
        match = re.fullmatch(r"\s*([^:\s]+)(?::([^:\s]*))?(?::([1-9]\d{0,4}))?\s*", text)
        if not match:
            raise InputError(
                f"{text!r} is not a workload. Write suite/program, or suite/program:input:threads."
            )
        return cls(suites.find(match[1]), match[2] or None, int(match[3]) if match[3] else None)

    def workloads(self, input_name: str | None, count: int, *, as_cores: bool) -> Iterator[Workload]:
        for name, program in self.programs.items():
            with about(name):
                chosen = program.choose_input(self.input or input_name)
                if as_cores and not self.threads:
                    threads = program.most_threads(count, chosen)
                else:
                    threads = program.choose_threads(self.threads or count, chosen)
                workload = program.workload(name, chosen, threads)
            yield workload


def _mixes(members: list[_Member], sweep: Sweep) -> Iterator[tuple[Workload, ...]]:
    inputs: Sequence[str | None] = sweep.inputs or [None]
    for input_name, count in itertools.product(inputs, sweep.threads or sweep.cores or [1]):
        share = count // len(members) if sweep.cores else count
        yield from itertools.product(
            *(member.workloads(input_name, share, as_cores=bool(sweep.cores)) for member in members)
        )


def _label(case: Case) -> str:
    return "+".join(workload.name for workload in case.workloads)


def _runs(cases: list[tuple[Case, int]], target: Target) -> list[PlannedRun]:
    """Every first run comes before any repeat, so that a campaign cut short still covers its sweep."""
    rounds: dict[int, dict[str, PlannedRun]] = {}
    for (case, repeats), variant in itertools.product(cases, target.variants()):
        label = _label(case)
        point = [
            [(w.name, w.input, w.threads, w.fingerprint) for w in case.workloads],
            case.frequency_mhz,
            case.overrides,
        ]
        identity = make_run_id(label, [point, target.identity(case, variant)])
        shared = target.experiment(case, variant)
        for repeat in range(repeats):
            run_id = f"{identity}-{repeat}" if repeat else identity
            experiment = None if shared is None else make_run_id(label, [point, shared, repeat])
            repeated = replace(case, repeat=repeat) if repeat else case
            planned = PlannedRun(run_id, repeated, variant, experiment)
            rounds.setdefault(repeat, {}).setdefault(run_id, planned)
    runs = []
    for repeat, planned_runs in rounds.items():
        batch = list(planned_runs.values())
        if not target.simulated:
            # A machine warms up and drifts, which a fixed order would confuse with the workload.
            random.Random(repeat).shuffle(batch)
        runs += batch
    return runs
