"""A campaign's workload on a live host: set up, warmed up, recorded and judged."""

import base64
import os
import re
from collections import defaultdict
from collections.abc import Iterator, Mapping, Sequence
from contextlib import ExitStack, suppress
from typing import Any

from collector.agent.channel import MESSAGE, STDERR, STDOUT
from collector.dataset import Dataset, Run, Span
from collector.errors import WattrigError
from collector.execution.verdict import describe_status, judge, quote
from collector.execution.workload import Workload
from collector.live.agent import Agent, Frame
from collector.live.session import Session
from collector.live.sink import LONGEST_LINE, RunSink, load_writer
from collector.live.transport import LinkError
from collector.units import SECOND_NS

_OUTPUT_KEPT = 1 << 16


def has_region(workload: Workload) -> bool:
    return bool(workload.roi_begin or workload.roi_end or workload.roi_seconds)


class RegionMarks:
    """The region runs from the first opening line to the last closing one."""

    def __init__(self, workload: Workload) -> None:
        self._workload = workload
        self._unfinished: dict[int, bytes] = defaultdict(bytes)
        self._begin_ns: int | None = None
        self._end_ns: int | None = None
        self._reported: tuple[int, int] | None = None

    def add(self, stream: int, data: bytes, time_ns: int) -> None:
        *lines, rest = (self._unfinished[stream] + data).split(b"\n")
        self._unfinished[stream] = rest[-LONGEST_LINE:]
        for line in lines:
            self._note(line.decode(errors="replace"), time_ns)

    def _note(self, line: str, time_ns: int) -> None:
        workload = self._workload
        if workload.roi_begin and self._begin_ns is None and re.search(workload.roi_begin, line):
            self._begin_ns = time_ns
        elif workload.roi_end and re.search(workload.roi_end, line):
            self._end_ns = time_ns
        if workload.roi_seconds and (match := re.search(workload.roi_seconds, line)):
            with suppress(ValueError, OverflowError):  # Fortran prints asterisks for a number too wide
                self._reported = time_ns - round(float(match[1]) * SECOND_NS), time_ns

    def mark(self, run: Run, length_ns: int) -> None:
        workload = self._workload
        start_ns = self._begin_ns if workload.roi_begin else 0
        end_ns = self._end_ns if workload.roi_end else length_ns
        found_by = "marker lines"
        if workload.roi_seconds and (self._begin_ns is None or self._end_ns is None):
            start_ns, end_ns = self._reported or (None, None)
            found_by = "counting back from its reported length"
        if start_ns is None or end_ns is None or max(start_ns, 0) >= min(end_ns, length_ns):
            run.notes.append(f"{workload.name} did not mark a region of interest.")
        else:
            run.roi = Span(start_ns=max(start_ns, 0), end_ns=min(end_ns, length_ns))
            run.details["roi_found_by"] = found_by


def record_workload(
    session: Session,
    workload: Workload,
    run: Run,
    dataset: Dataset,
    *,
    pin: Sequence[int] | None = None,
    frequency_mhz: int | None = None,
    warmups: int = 0,
    timeout_s: float | None = None,
    stall_s: float | None = None,
) -> Run:
    """Store `run` as a success, or as a failure with its first cause, and return it.

    If the link is lost while recording, what had arrived is stored as a partial run.
    """
    agent = session.agent
    load_writer()
    with ExitStack() as cleanup:
        files = {name: base64.b64encode(content).decode() for name, content in workload.files.items()}
        folder = cleanup.enter_context(agent.holding("workspace.fresh_folder", files=files))
        common = {"env": dict(workload.env), "timeout_s": timeout_s, "stall_s": stall_s}
        command = common | {
            "argv": list(workload.argv),
            "cwd": _within(folder, workload.cwd),
            "stdin": workload.stdin,
            "cpus": list(pin or session.settings.cpu_list or ()),
            "terminal": has_region(workload),
        }
        run.command = list(workload.argv)
        for argv in workload.setup:
            if failure := _run_unrecorded(agent, common | {"argv": list(argv), "cwd": folder}):
                return _fail(dataset, session, run, f"Setting up {workload.name}, {argv[0]}", *failure)
        if frequency_mhz:
            pinning = agent.holding("cpufreq.pinned", mhz=frequency_mhz, root=session.host.sysroot)
            cleanup.enter_context(pinning)
        for _ in range(warmups):
            if failure := _run_unrecorded(agent, command):
                return _fail(dataset, session, run, f"Warming up, {workload.name}", *failure)
        return _record(session, workload, run, dataset, *next(session.runs(command=command)))


def _within(folder: str, path: str | None) -> str:
    return path if path and path.startswith("~/") else os.path.join(folder, path or "")


def _trouble(ending: Mapping[str, Any]) -> str | None:
    return ending.get("overrun") or (describe_status(ending["status"]) if ending.get("status") else None)


def _run_unrecorded(agent: Agent, command: Mapping[str, object]) -> tuple[str, str] | None:
    """What went wrong, if anything, and the end of the output."""
    output = b""
    agent.start("recording.record", command=command)
    while not (frame := agent.receive(None)) or frame.kind != MESSAGE:
        output = (output + frame.payload)[-_OUTPUT_KEPT:] if frame else output
    trouble = _trouble(agent.result_in(frame))
    return (trouble, output.decode(errors="replace")) if trouble else None


def _fail(dataset: Dataset, session: Session, run: Run, step: str, trouble: str, output: str) -> Run:
    run.host = session.host.label
    last = f" Its last line: {quote(output.strip().splitlines()[-1])}" if output.strip() else ""
    with dataset.write(run) as writer:
        writer.log(output)
        writer.fail(f"{step} {trouble}.{last}")
    return run


def _record(
    session: Session, workload: Workload, run: Run, dataset: Dataset, start_ns: int, frames: Iterator[Frame]
) -> Run:
    marks = RegionMarks(workload)
    with RunSink(dataset, session.describe(run, start_ns), session.layout, start_ns) as sink:
        try:
            for frame in frames:
                sink.add(frame)
                if frame.kind in (STDOUT, STDERR) and has_region(workload):
                    marks.add(frame.kind, frame.payload, frame.tag - start_ns)
        except LinkError as error:
            return sink.commit(cut_short_by=str(error))
        except WattrigError as error:
            return sink.fail(str(error))
        return _conclude(session, workload, sink, marks)


def _conclude(session: Session, workload: Workload, sink: RunSink, marks: RegionMarks) -> Run:
    session.note_ending(sink.run)
    verdict = judge(workload, sink.log.lines(), session.ending.get("status"))
    sink.run.verified = verdict.verified
    if overrun := session.ending.get("overrun"):
        return sink.fail(verdict.cause or f"{workload.name} {overrun}.")
    if verdict.cause:
        return sink.fail(verdict.cause)
    if verdict.figures:
        sink.run.details["figures"] = verdict.figures
    if has_region(workload):
        marks.mark(sink.run, (sink.decoder.end_ns or 0) - sink.decoder.start_ns)
    return sink.commit()
