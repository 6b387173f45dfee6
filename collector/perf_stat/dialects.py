"""The spellings of a count in `perf stat` output: for people, with `-x`, and as JSON, since Linux 3."""

import re
from collections import Counter
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from typing import Literal, NamedTuple

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from collector.arrays import Array, Doubles, Flags, Integers

SUMMARY_HEADING = b"Performance counter stats for"
LONGEST_LINE = 2000
UNCOUNTED = ["<not counted>", "<not supported>"]

_GROUP = r"S\d+(?:-[A-Z]+\d+)*|N\d+"  # a socket, die, cache, cluster, core or node
_PERCENT = r"\d+[.,]\d\d"
# Where a driver ends its unit with a line break, perf prints that too.
_BROKEN_LINE = re.compile(r'\n(?<=[A-Za-z]\n)(?=[^\w\n]+(?:\w+/[^/\s]+/|energy-|event" ))')
_QUOTED_GROUPS = re.compile(r'"\d{1,3}(?:,\d{3})+(?:\.\d+)?"')
_LABELS = ("event", "cgroup", "unit", "place")
_JSON_KEYS = {
    "time": "interval|timestamp",
    "place": "cpu|core|cluster|cache|die|socket|node|thread",
    "cpus": "aggregate-number|counters",
    "value": "counter-value",
    "unit": "unit",
    "event": "event",
    "cgroup": "cgroup",
    "running": "event-runtime|runtime",
    "percent": "pcnt-running",
}


class Label(NamedTuple):
    event: str
    unit: str
    place: str


def label_of(fields: Mapping[str, str | None]) -> Label:
    event, cgroup, unit, place = ((fields.get(key) or "").strip() for key in _LABELS)
    return Label(f"{event}@{cgroup}" if cgroup else event, unit, f"CPU{place}" if place.isdigit() else place)


def is_energy(labels: list[Label]) -> Flags:
    return np.array([label.unit == "Joules" for label in labels], bool)


@dataclass(frozen=True)
class Counts:
    """A line each, in the order printed."""

    labels: list[Label]
    # key (into `labels`), value and percent; without -I also running and cpus
    columns: dict[str, Array]
    seconds: Doubles  # with -I, successive times...
    lines_per_time: Integers  # ...and how many lines have each
    energy_ns: Doubles  # ...and how long a counter of joules ran until each, summed over sockets; or NaN
    other_lines: int
    damaged_lines: int = 0  # they name an event, but their count cannot be read


@dataclass(frozen=True)
class Dialect:
    style: Literal["human", "separated", "json"]
    timed: bool  # printed with -I
    pattern: str  # with a group for each field that it has, named as in `_JSON_KEYS`
    separator: str = ""

    def read(self, text: bytes) -> Counts:
        lines = pa.array(_lines(text, self.style), pa.string())
        if self.style == "json":
            is_count = pc.match_substring_regex(lines, self.pattern)
            cells = {name: _json_field(lines.filter(is_count), keys) for name, keys in _JSON_KEYS.items()}
        else:
            found = pc.extract_regex(lines, self.pattern)
            is_count, found = found.is_valid(), found.drop_null()
            cells = {field.name: found.field(field.name) for field in found.type}
            if "group" in cells:
                cells["place"] = pc.binary_join_element_wise(cells.pop("group"), cells["place"], "")
        names = [name for name in _LABELS if name in cells]
        joined = pc.binary_join_element_wise(*(cells[name] for name in names), "\n").dictionary_encode()
        distinct = (text.split("\n") for text in joined.dictionary.to_pylist())
        labels = [label_of(dict(zip(names, fields, strict=True))) for fields in distinct]

        def numbers(name: str) -> Doubles:
            if name not in cells:
                return np.full(len(joined), np.nan)
            return _numbers(cells[name], grouped=self.style == "human" and name == "value")

        value, running, percent = numbers("value"), numbers("running"), numbers("percent")
        never_ran = (percent == 0) | ((running == 0) & (value == 0))
        columns = {
            "key": joined.indices.to_numpy(),
            "value": np.where(never_ran, np.nan, value),
            "percent": percent,
        }
        columns |= {} if self.timed else {"running": running, "cpus": numbers("cpus")}
        others = lines.filter(pc.invert(is_count))
        damaged = self._damaged(others, set(cells["event"].unique().to_pylist()))
        lines_per_time = np.ones(len(value), np.int64)
        energy_ns = np.where(is_energy(labels)[columns["key"]] & (percent == 100), running, np.nan)
        seconds = numbers("time")
        return Counts(labels, columns, seconds, lines_per_time, energy_ns, len(others) - damaged, damaged)

    def _damaged(self, others: pa.Array, events: set[str]) -> int:
        if not self.timed or not events or len(events) > 1000:
            return 0
        named = "|".join(map(re.escape, events))
        found = pc.match_substring_regex(others, rf"\d\.\d{{9}}[^#]*[^\w#-]({named})([^\w ]| *$|  )")
        return int(pc.sum(found).as_py() or 0)


def _lines(text: bytes, style: str) -> list[str]:
    plain = text.decode(errors="replace")
    if "\u00a0" in plain:
        plain = re.sub(r"(?<=\d)\u00a0(?=\d{3})", "\u202f", plain).replace("\u00a0", " ")
    plain = _BROKEN_LINE.sub("", plain.replace("\r\n", "\n"))
    if style == "separated":  # perf quotes nothing, but a spreadsheet may have
        plain = _QUOTED_GROUPS.sub(lambda number: number[0].replace(",", ""), plain).replace('"', "")
    return [line for line in plain.splitlines() if line.strip() and line[0] != "#"]


def _json_field(lines: pa.Array, keys: str) -> pa.Array:
    """Not a JSON parser, since perf's own output is not JSON under a locale with decimal commas."""
    found = pc.extract_regex(lines, rf'"(?:{keys})"\s*:\s*(?:"(?P<text>[^"]*)"|(?P<number>\d+(?:[.,]\d+)?))')
    return pc.binary_join_element_wise(found.field("text"), found.field("number"), "")


def _numbers(cells: pa.Array, *, grouped: bool) -> Doubles:
    cells = pc.if_else(pc.match_substring_regex(cells, r"^\d"), cells, None)
    if grouped:  # perf never prints three decimals, so three digits are a group under any locale
        cells = pc.replace_substring_regex(cells, r"[.,](\d\d|\d{4,})$", r"D\1")
        cells = pc.replace_substring(pc.replace_substring_regex(cells, r"[^\dD]", ""), "D", ".")
    floats = pc.replace_substring(cells, ",", ".").cast(pa.float64())
    return np.asarray(floats.to_numpy(zero_copy_only=False))


def _event(stops: str) -> str:
    """A name, with modifiers and any `[pmu]`; or `pmu/terms/`, in which anything may occur."""
    name = rf"[A-Za-z_][^{stops}]*(?::[ukhIGHpPSDWe]+)?(?: \[[A-Za-z_][\w.-]*\])?"
    return rf"(?P<event>[A-Za-z_][\w.-]*/[^/]*/(?::?[A-Za-z]+)?|{name})"


def _separated(separator: str, timed: bool) -> Iterator[Dialect]:
    """Today's form, then those from before running times (Linux 4.1) and before units (3.14)."""
    sep, stops = re.escape(separator), re.escape(separator[0])
    # A program may have left its last line unfinished, but perf pads its times.
    start = rf"(?:^ ?|  )(?P<time>\d+\.\d+){sep}" if timed else "^"
    place = rf"(?:(?P<place>{_GROUP}|CPU\d+|[^{stops}]+-\d+){sep}(?:(?P<cpus>\d+){sep})?)?"
    value = rf"(?P<value>\d+(?:\.\d+(?:E[-+]\d\d)?|,\d\d|,\d{{6}})?|<not \w+>){sep}"
    unit = rf"(?P<unit>(?:[^\d{stops}][^{stops}]*)?){sep}"
    variance = rf"(?:{sep}{_PERCENT}%)?"
    cgroup = rf"(?:{sep}(?P<cgroup>[^%{stops}]*))??{variance}"
    running = rf"{sep}(?P<running>\d+)(?:\.0+)?{sep}(?P<percent>{_PERCENT}|\d+(?:\.\d+)?)(?:{sep}|\s*$)"
    for rest in (
        unit + _event(stops) + cgroup + running,
        unit + _event(stops) + cgroup + r"\s*$",
        _event(stops) + variance + r"\s*$",
    ):
        yield Dialect("separated", timed, start + place + value + rest, separator)


def _human(timed: bool) -> Dialect:
    start = r"(?:^| )(?P<time>\d+\.\d{9}) +" if timed else "^ *"
    # A count that fills its column stands one space after the number of CPUs, as a group of its digits might.
    place = rf"(?:(?P<group>{_GROUP}) +(?:(?P<cpus>\d+) +)?|(?P<place>CPU\d+|\S.{{0,15}}-\d+) +)?"
    value = "(?P<value>\\d+(?:[ .,'’\u202f]\\d{2,3})*(?:[.,]\\d+)?|<not \\w+>)"
    unit = r"(?: (?P<unit>[A-Za-z]\w*)| +\?)? +"  # a unit follows after one space, an event after more
    rest = r"(?: \(msec\))?(?: +(?P<cgroup>[\w/][^\s#]*))?? *(?:[#(].*?)??"
    percent = rf"(?:[(\[] *(?P<percent>{_PERCENT})%[)\]])?\s*$"
    return Dialect("human", timed, start + place + value + unit + _event(r"\s") + rest + percent)


def _separators(lines: Sequence[str]) -> list[str]:
    """Whatever follows the first field of a line, as far as it may be one separator."""
    found = (re.match(r"\s*(?:<not \w+>|[\w.-]+)([^\w<]{1,4})", line) for line in lines)
    prefixes = Counter(match[1][:n] for match in found if match for n in range(1, len(match[1]) + 1))
    return [separator for separator, _ in prefixes.most_common(4) if separator.strip(" ") or separator == " "]


def detect(sample: bytes) -> Dialect | None:
    """The dialect of some lines of output, or None if perf did not print them."""
    if counts := [line for line in _lines(sample, "json") if '"counter-value"' in line]:
        time = r'"(interval|timestamp)"\s*:\s*\d.*'
        timed = any(re.search(time, line) for line in counts)
        return Dialect("json", timed, (time if timed else "") + '"counter-value".*"event".*}')
    lines = [line for line in _lines(sample, "separated") if len(line) < LONGEST_LINE]
    cells = pa.array(lines, pa.string())
    if re.search(rb"(?m)^# +time .*counts |^ +\d+\.\d{9} .*  \d", sample) and _matches(_human(True), cells):
        return _human(True)
    # Compiling the patterns costs more than reading a small table, and every count has a name after it.
    named = pc.match_substring_regex(cells, r"[\d>][^\w.]+[A-Za-z_]\w")
    separators = _separators(cells.filter(named).to_pylist())
    for timed in (True, False):
        dialects = [it for separator in separators for it in _separated(separator, timed)]
        found = {
            it: counts for it in dialects if (counts := _matches(it, cells)) and _is_perf(it, counts, lines)
        }
        if found:
            return max(found, key=lambda it: ("<running>" in it.pattern, len(found[it])))
        if timed and SUMMARY_HEADING in sample:
            return _human(False)
    return None


def _matches(dialect: Dialect, lines: pa.Array) -> list[str]:
    matching: list[str] = lines.filter(pc.match_substring_regex(lines, dialect.pattern)).to_pylist()
    return matching


def _is_perf(dialect: Dialect, counts: list[str], lines: list[str]) -> bool:
    """Rows such as `0.5,12,idle` may as well be a table's, but a table has a header."""
    exact_time = bool(re.match(r" *\d+\.\d{9}\D", counts[0]))
    has_running = "<running>" in dialect.pattern
    if exact_time and has_running:
        return True
    width = len(counts[0].split(dialect.separator))
    for line in lines[: lines.index(counts[0])]:
        cells = [] if "perf stat" in line else line.split(dialect.separator)  # the command is no header
        if (
            cells
            and abs(len(cells) - width) <= (width > 4)
            and not any(re.fullmatch(r"[\d.\s]+", it) for it in cells)
        ):
            return False
    familiar = any(re.search(r"cycles|instructions|-clock|-misses|-faults|\w/\S+/", line) for line in counts)
    return familiar or exact_time or (has_running and 2 * len(counts) > len(lines))
