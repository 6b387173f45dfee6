"""What a campaign needs of a host: to know it, in a dry run too, and to have it alone."""

import contextlib
import time
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path

from pydantic import BaseModel, ValidationError

from collector.agent import cpufreq, workspace
from collector.dataset import make_run_id
from collector.errors import InputError, WattrigError
from collector.files import cache_directory, write_text
from collector.live.hosts import Host
from collector.live.session import Session, open_session
from collector.live.settings import Settings
from collector.live.transport import LinkError

_BUSY_HOST_POLL_S = 2


class Survey(BaseModel):
    digests: dict[str, str | None] = {}  # of programs; None for one that is missing
    passes: int = 1  # the runs that it takes to count every event without multiplexing
    cpus: list[int] = []  # those to use: one of each core, then their SMT siblings
    frequencies: dict[int, int] = {}  # MHz asked for -> the step to set
    notes: list[str] = []


@dataclass(frozen=True)
class Needs:
    """What a campaign asks of each host."""

    binaries: Sequence[str] = ()
    frequencies_mhz: Sequence[int] = ()
    tolerance_mhz: float = 0


def survey_host(host: Host, settings: Settings, needs: Needs) -> Survey:
    """Connect, and open the sensors and plan the events as a run would. Nothing on the host changes."""
    with open_session(host, settings, has_command=True) as session:
        facts, allowed = session.facts, settings.cpu_list
        siblings: dict[int, list[int]] = {}
        for cpu, core in zip(facts.cpus, facts.cores, strict=True):
            if allowed is None or cpu in allowed:
                siblings.setdefault(core, []).append(cpu)
        ranked = sorted((rank, cpu) for cpus in siblings.values() for rank, cpu in enumerate(cpus))
        survey = Survey(
            digests=session.agent.call(workspace.digests, needs.binaries),
            passes=session.plan.passes,
            cpus=[cpu for _, cpu in ranked],
            frequencies={mhz: _step(session, mhz, needs.tolerance_mhz) for mhz in needs.frequencies_mhz},
            notes=session.notes,
        )
    with contextlib.suppress(OSError):
        known = remembered_survey(host, settings).digests | survey.digests
        write_text(_file(host, settings), survey.model_copy(update={"digests": known}).model_dump_json())
    return survey


def _step(session: Session, mhz: int, tolerance_mhz: float) -> int:
    offer = session.facts.cpufreq
    near = [step for step in (offer.mhz if offer else ()) if abs(step - mhz) <= tolerance_mhz]
    step = min(near, key=lambda step: abs(step - mhz), default=mhz)
    if reason := cpufreq.refusal(offer, step):
        raise InputError(reason)
    return step


def remembered_survey(host: Host, settings: Settings) -> Survey:
    """The last survey of the host, or an empty one."""
    try:
        return Survey.model_validate_json(_file(host, settings).read_bytes())
    except (OSError, ValidationError):
        return Survey()


def _file(host: Host, settings: Settings) -> Path:
    return cache_directory("hosts") / f"{make_run_id(host.label, [host.name, vars(settings)])}.json"


@contextlib.contextmanager
def alone(session: Session, progress: Callable[[str], None]) -> Iterator[None]:
    """Wait until no other campaign has a run on the host, and keep them off it."""
    with contextlib.ExitStack() as lock:
        while True:
            try:
                lock.enter_context(session.agent.holding(workspace.exclusive))
                break
            except LinkError:
                raise
            except WattrigError:
                progress(f"waiting for another campaign's run on {session.host.label}")
                time.sleep(_BUSY_HOST_POLL_S)
        yield
