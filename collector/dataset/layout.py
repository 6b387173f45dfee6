"""Settling a query against runs' metadata: which runs, level, target and columns. Opens no stream."""

from collections import Counter, defaultdict
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field
from fnmatch import fnmatchcase

from collector.columns import FREQUENCY
from collector.dataset import features, power
from collector.dataset.power import PowerTarget
from collector.dataset.query import Query
from collector.dataset.schema import LEVELS, Column, Feature, Level, Run, Stream, within
from collector.errors import InputError, unknown
from collector.units import parse_duration_ns

_SCOPE_LEVELS: dict[str, Level] = {"cpu": "core", "socket": "socket"}
_SET_FREQUENCY = Column(kind="gauge", unit="MHz")
_WATTS = Column(kind="gauge", unit="W")
_FREQUENCY_TOLERANCE = 0.005


def scope_level(scope: str) -> Level:
    return _SCOPE_LEVELS.get(scope, "machine")


def streams_at(run: Run, level: Level) -> dict[str, Stream]:
    """The counter streams that can be attributed to each core, socket or machine."""
    return {
        name: stream
        for name, stream in run.counters.items()
        if stream.in_tables and any(within(scope_level(scope), level) for scope in stream.summary.series)
    }


def columns_at(runs: Iterable[Run], level: Level) -> dict[str, Column]:
    columns: dict[str, Column] = {}
    for run in runs:
        for stream in streams_at(run, level).values():
            columns |= stream.columns
        if run.frequency_mhz is not None:
            columns.setdefault(FREQUENCY, _SET_FREQUENCY)
    return columns


def workload_matches(workload: str | None, pattern: str) -> bool:
    """By name, with or without the suite; by glob; or by `suite:NAME`."""
    name, pattern = (workload or "").casefold(), pattern.strip().casefold()
    glob = f"{pattern.removeprefix('suite:')}/*" if pattern.startswith("suite:") else pattern
    return any(each == pattern or fnmatchcase(each, glob) for each in (name, name.partition("/")[2]) if each)


def frequency_bounds(mhz: float) -> tuple[float, float]:
    return mhz * (1 - _FREQUENCY_TOLERANCE), mhz * (1 + _FREQUENCY_TOLERANCE)


@dataclass
class Layout:
    query: Query
    level: Level
    target: PowerTarget | None
    leakage: str | None
    period_ns: int | None  # None: each run's own
    whole_runs: bool
    experiments: list[list[Run]]  # each makes rows of its own; several runs only when joined as totals
    columns: dict[str, Column] = field(default_factory=dict)
    features: list[Feature] = field(default_factory=list)
    notes: list[str] = field(default_factory=list)

    def target_source(self, run: Run) -> tuple[str, list[str]] | None:
        """Simulated totals with different leakage definitions are different quantities."""
        return self.target.source(run) if self.target and self.target.leakage(run) == self.leakage else None

    def leave_out(self, reasons: Sequence[str | None]) -> None:
        """Drop each experiment that has a reason, which completes 'it lacks...'."""
        left_out: dict[str | None, list[Run]] = defaultdict(list)
        for runs, reason in zip(self.experiments, reasons, strict=True):
            left_out[reason] += runs
        if None not in left_out:
            commonest = max(left_out, key=lambda reason: len(left_out[reason]))
            raise InputError(f"The dataset lacks {commonest}. `wattrig info` lists what it has.")
        self.notes += [
            f"Left out {_some(runs)} for lack of {reason}." for reason, runs in left_out.items() if reason
        ]
        self.experiments = [
            runs for runs, reason in zip(self.experiments, reasons, strict=True) if not reason
        ]


def _some(runs: Sequence[Run]) -> str:
    return f"run {runs[0].run_id}" if len(runs) == 1 else f"{len(runs)} runs, such as {runs[0].run_id},"


def _filtered(runs: Sequence[Run], query: Query) -> list[Run]:
    def places(run: Run) -> set[str]:
        return {name for name in (run.machine, run.host) if name}

    def at_frequency(run: Run) -> bool:
        if run.frequency_mhz is None:
            return FREQUENCY in columns_at([run], "machine")
        return any(
            low <= run.frequency_mhz <= high for low, high in map(frequency_bounds, query.frequencies_mhz)
        )

    kept = list(runs)
    for what, patterns, names_of in (
        ("workload", query.workloads, lambda run: run.labels),
        ("machine", query.machines, places),
    ):
        if patterns:
            known = {name for run in runs for name in names_of(run)}
            matches = {
                pattern: {name for name in known if workload_matches(name, pattern)} for pattern in patterns
            }
            if unmatched := [pattern for pattern, names in matches.items() if not names]:
                raise unknown(what, unmatched[0], known)
            wanted = set().union(*matches.values())
            kept = [run for run in kept if names_of(run) & wanted]
    if query.frequencies_mhz:
        kept = [run for run in kept if at_frequency(run)]
    if not kept:
        raise InputError("No run matches the filters. `wattrig info` lists what there is.")
    return kept


def _default_level(runs: Sequence[Run], target: PowerTarget | None) -> Level:
    """The finest level at which most runs have both counters and the target."""
    coarse_enough = [level for level in LEVELS if target is None or target.fits(level)]
    votes = Counter(next((level for level in coarse_enough if streams_at(run, level)), None) for run in runs)
    return max(coarse_enough, key=votes.__getitem__)


def _experiments(runs: Sequence[Run]) -> list[list[Run]]:
    grouped = defaultdict(list)
    for run in runs:
        grouped[run.experiment or run.run_id].append(run)
    return list(grouped.values())


def _raw_columns(layout: Layout) -> dict[str, Column]:
    columns: dict[str, Column] = {}
    for runs in layout.experiments:
        for name, column in columns_at(runs, layout.level).items():
            seen = columns.setdefault(name, column)
            if (seen.kind, seen.unit) != (column.kind, column.unit):
                raise InputError(
                    f"The counter {name!r} is a {seen.kind} in {seen.unit} in some runs and a "
                    f"{column.kind} in {column.unit} in {runs[0].run_id}. "
                    "Choose one kind of run with `machines=` or `workloads=`."
                )
    return columns


def _settle_features(layout: Layout, asked: Sequence[str | Feature]) -> None:
    powered = [runs for runs in layout.experiments if layout.target_source(runs[0])] or layout.experiments
    offers = [columns_at(runs, layout.level) for runs in powered]
    layout.features = features.resolve(asked, [runs[0] for runs in powered], offers)
    if asked and not layout.features:
        raise InputError("The dataset has no counters to use as features. `wattrig info` lists what it has.")

    def lacking(runs: list[Run]) -> str | None:
        # A formula may spell out a power column, as a model of node power from package power does.
        watts = {target.column: _WATTS for target in power.measured(runs[0]) if target.fits(layout.level)}
        columns = watts | columns_at(runs, layout.level)
        return next(
            filter(None, (features.lacking(runs[0], columns, each) for each in layout.features)), None
        )

    layout.leave_out([lacking(runs) for runs in layout.experiments])
    for runs in layout.experiments:
        columns = columns_at(runs, layout.level)
        for feature in layout.features:
            needed = features.inputs(features.as_defined_by(runs[0], feature))
            layout.columns |= {name: columns[name] for name in needed if name in columns}


def settle(all_runs: Sequence[Run], query: Query) -> Layout:
    if query.level not in (None, *LEVELS):
        raise unknown("level", str(query.level), LEVELS)
    runs = _filtered(all_runs, query)
    target = power.choose_target(runs, query.target, query.level)
    powered = [run for run in runs if target and target.source(run)]
    level = query.level or _default_level(powered or runs, target)
    leakages = Counter(target.leakage(run) for run in powered) if target else Counter()

    experiments = _experiments(runs)
    whole_runs = query.period == "run" or (query.period is None and 2 * len(experiments) <= len(runs))
    layout = Layout(
        query,
        level,
        target,
        leakage=max(leakages, key=leakages.__getitem__, default=None),
        period_ns=None if query.period is None or whole_runs else parse_duration_ns(query.period),
        whole_runs=whole_runs,
        experiments=experiments if whole_runs else [[run] for run in runs],
    )
    has_rows = [streams_at(run, level) or layout.target_source(run) for run, *_ in layout.experiments]
    layout.leave_out([None if rows else f"counters or power per {level}" for rows in has_rows])
    if query.features is None:
        layout.columns = _raw_columns(layout)
    else:
        _settle_features(layout, [query.features] if isinstance(query.features, str) else query.features)

    unpowered = [runs[0] for runs in layout.experiments if not layout.target_source(runs[0])]
    if target and unpowered:
        others = sorted({str(each) for run in unpowered for each in power.measured(run)})
        hint = f" `target=` can choose {' or '.join(others[:3])} instead." * bool(others)
        layout.notes.append(
            f"power_w is null for {_some(unpowered)} for lack of comparable {target} power.{hint}"
        )
    return layout
