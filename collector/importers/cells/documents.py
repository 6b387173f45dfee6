"""JSON as a table: the answer to a Prometheus range query, or a record for each row."""

import json
import re
from collections import defaultdict
from collections.abc import Iterable, Iterator
from typing import Any

from collector.errors import InputError
from collector.importers.cells.rewriting import Rewritten, records
from collector.importers.cells.text import NotATrace

Labels = dict[str, str]

_HOST_LABELS = ("hostname", "Hostname", "host", "node", "nodename", "instance")
_NO_NAME = "value"  # a query with a function in it drops the metric's name


def rewritten_json(text: str) -> Rewritten:
    lines = [line for line in text.splitlines() if line.strip()]
    is_one_per_line = len(lines) > 1 and lines[0].startswith("{") and lines[0].rstrip().endswith("}")
    try:
        answer = list(map(json.loads, lines)) if is_one_per_line else json.loads(text)
        series = list(_series_in(answer))
        if not series and isinstance(answer, list):
            rows = [dict(_flattened(record)) for record in answer]
            return records(rows, rows)
    except (ValueError, RecursionError) as error:
        raise NotATrace(f"The file begins as JSON, and is damaged ({error}).") from None
    if not series:
        raise _why_empty(answer)
    try:
        samples = list(_rows(series))
    except (TypeError, ValueError, AttributeError):
        raise InputError(
            "A series is not as Prometheus writes it: labels, and pairs of time and value."
        ) from None
    return Rewritten(samples, ["timestamp", "host", "metric", "value"])


def _flattened(part: Any, *keys: str) -> Iterator[tuple[str, str]]:
    if isinstance(part, dict):
        for key, inner in part.items():
            yield from _flattened(inner, *keys, key)
    elif keys and part is not None:
        yield ".".join(keys), str(part)


def _series_in(part: Any, depth: int = 4) -> Iterator[dict[str, Any]]:
    """Clients save the whole answer, its result alone, or several results by name."""
    if isinstance(part, dict) and "metric" in part and "values" in part:
        yield part
    elif depth and isinstance(part, dict | list):
        for inner in part.values() if isinstance(part, dict) else part:
            yield from _series_in(inner, depth - 1)


def _why_empty(answer: Any) -> InputError:
    found = json.dumps(answer)[:400]
    if '"status": "error"' in found:
        return InputError(f"Prometheus answered with an error: {answer.get('error', found)!r:.200}.")
    if '"resultType": "matrix"' in found:
        return InputError("The Prometheus query matched no series.")
    if '"resultType"' in found:
        return InputError("This Prometheus query has one instant only. Save a query_range instead.")
    return NotATrace("The file is JSON, but neither a Prometheus range query nor a list of records.")


def _rows(series: list[dict[str, Any]]) -> Iterator[list[str]]:
    alike: dict[tuple[str, str], list[dict[str, Any]]] = defaultdict(list)
    for each in series:
        labels = each["metric"]
        host = next((labels[key] for key in _HOST_LABELS if key in labels), "")
        alike[host, labels.get("__name__", _NO_NAME)].append(each)
    by_metric: dict[str, list[list[Labels]]] = defaultdict(list)
    for (_, metric), members in alike.items():
        by_metric[metric].append([each["metric"] for each in members])
    keys = {metric: _telling_labels(hosts) for metric, hosts in by_metric.items()}
    ports = defaultdict(set)
    for host, metric in alike:
        ports[_without_port(host), metric].add(host)
    # Two exporters on one host are one machine, but one exporter on two ports is two.
    is_port_needed = any(len(hosts) > 1 for hosts in ports.values())
    for (host, metric), members in alike.items():
        for each in members:
            name = " ".join([*(f"{key}={each['metric'].get(key, '')}" for key in keys[metric]), metric])
            where = host if is_port_needed else _without_port(host)
            yield from ([f"{time:.3f}", where, name, str(value)] for time, value in each["values"])


def _without_port(host: str) -> str:
    return re.sub(r"(?<=[^:]):\d+$", "", host)


def _telling_labels(hosts: list[list[Labels]]) -> list[str]:
    """As few labels as tell a metric's series apart on each host, and the shortest: `gpu=0`, not a UUID."""

    def told_apart(keys: Iterable[str]) -> int:
        return sum(len({tuple(it.get(key) for key in keys) for it in members}) for members in hosts)

    lengths = {key: len(value) for members in hosts for it in members for key, value in it.items()}
    keys = sorted(lengths, key=lambda key: (-lengths[key], key))
    most = told_apart(keys)
    for key in list(keys):
        if told_apart(others := [it for it in keys if it != key]) == most:
            keys = others
    return sorted(keys)
