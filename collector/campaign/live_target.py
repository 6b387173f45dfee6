"""Campaigns on this machine or on SSH hosts."""

import contextlib
from collections.abc import Callable, Mapping
from concurrent.futures import ThreadPoolExecutor
from dataclasses import replace
from pathlib import Path
from typing import Annotated, ClassVar, Literal

from pydantic import BeforeValidator, Field

from collector.campaign.target import Case, Limits, Target
from collector.columns import FREQUENCY
from collector.dataset import Dataset, Run, make_run_id
from collector.dataset.merging import refile
from collector.dataset.schema import Scalar
from collector.errors import InputError, WattrigError
from collector.live import (
    Host,
    Settings,
    open_session,
    record_workload,
    resolve_hosts,
    with_sudo_password,
)
from collector.live.sensors import SensorSpec
from collector.live.survey import Needs, Survey, alone, remembered_survey, survey_host
from collector.units import parse_hertz
from collector.validation import TABLE, OneOrMore, about, as_list

_SURVEYS_AT_ONCE = 32


class LiveTarget(Target):
    model_config = TABLE
    simulated: ClassVar[bool] = False

    hosts: OneOrMore[str] = Field(default_factory=list)
    hosts_file: Path | None = None
    sudo: bool | None = None
    sensors: Annotated[list[SensorSpec], BeforeValidator(as_list)] | None = None
    events: OneOrMore[str] = Field(default_factory=list)
    event_groups: Literal["multiplexed", "separate"] = "multiplexed"
    rate: str | None = None
    cpus: str | None = None
    per_socket: bool = False
    pin: bool = False
    warmups: Annotated[int, Field(ge=0, le=100)] = 0
    frequency_tolerance: Annotated[float, BeforeValidator(lambda text: parse_hertz(str(text)) / 1e6)] = 0

    _settings: Settings
    _hosts: dict[str, Host]
    _surveys: dict[str, Survey]  # of the hosts that can be used
    _left_out: list[str]

    def resolve(self, campaign_folder: Path) -> None:
        event_pass = 0 if self.event_groups == "separate" else None
        self._settings = Settings(
            self.rate, self.events, self.cpus, per_socket=self.per_socket, event_pass=event_pass
        )
        overrides = {"sudo": self.sudo, "sensors": self.sensors}
        hosts = resolve_hosts(
            self.hosts,
            self.hosts_file and campaign_folder / self.hosts_file.expanduser(),
            **{key: value for key, value in overrides.items() if value is not None},
        )
        self._hosts = {host.name: host for host in hosts}

    def check(self, cases: list[Case], *, offline: bool) -> None:
        if any(case.overrides for case in cases):
            raise InputError("[config] changes a simulator's configuration. Remove it for live hosts.")
        if any(len(case.workloads) > 1 for case in cases):
            raise InputError("Mixes run only on a simulator. On a host, start both from one command.")
        binaries = sorted({path for case in cases for path in case.workloads[0].binaries})
        self._surveys, self._left_out = {}, []
        if offline:
            self._surveys = {name: self._guess(host, binaries) for name, host in self._hosts.items()}
        else:
            frequencies = sorted({case.frequency_mhz for case in cases if case.frequency_mhz})
            self._survey_all(cases, Needs(binaries, frequencies, self.frequency_tolerance))

    def _guess(self, host: Host, binaries: list[str]) -> Survey:
        if host.is_local:
            with contextlib.suppress(WattrigError):
                harmless = host.model_copy(update={"sudo": False, "sensors": ()})
                return survey_host(harmless, self._settings, Needs(binaries))
        return remembered_survey(host, self._settings)

    def _survey_all(self, cases: list[Case], needs: Needs) -> None:
        """A host that cannot be reached is left out. One that cannot run the campaign stops it."""

        def survey(name: str) -> Survey:
            host = self._hosts[name] = with_sudo_password(self._hosts[name])
            return survey_host(host, self._settings, needs)

        with ThreadPoolExecutor(_SURVEYS_AT_ONCE) as threads:
            answers = {name: threads.submit(survey, name) for name in list(self._hosts)}
        for name, answer in answers.items():
            try:
                with about(name):
                    self._surveys[name] = answer.result()
                    _check_fit(self._surveys[name], cases)
            except InputError:
                raise
            except WattrigError as error:
                self._left_out.append(str(error))
        if not self._surveys:
            raise WattrigError("\n".join(self._left_out))

    def left_out(self) -> list[str]:
        return self._left_out

    def notes(self) -> list[str]:
        hosts: dict[str, list[str]] = {}
        for name, survey in self._surveys.items():
            for note in survey.notes:
                hosts.setdefault(note, []).append(name)
        return [f"{', '.join(names)}: {note}" for note, names in hosts.items()]

    def variants(self) -> list[Mapping[str, Scalar]]:
        return [
            {"host": name, "event_group": group} if survey.passes > 1 else {"host": name}
            for name, survey in self._surveys.items()
            for group in range(survey.passes)
        ]

    def lane(self, variant: Mapping[str, Scalar]) -> str:
        return str(variant["host"])

    def identity(self, case: Case, variant: Mapping[str, Scalar]) -> object:
        return [self._conditions(case, variant), variant.get("event_group")]

    def experiment(self, case: Case, variant: Mapping[str, Scalar]) -> object | None:
        return self._conditions(case, variant) if "event_group" in variant else None

    def _conditions(self, case: Case, variant: Mapping[str, Scalar]) -> object:
        host, survey = self._hosts[self.lane(variant)], self._surveys[self.lane(variant)]
        return [
            host.label if host.is_local else host.name.rpartition("@")[2],
            [survey.digests.get(path) for path in case.workloads[0].binaries],
            [(sensor.kind, sensor.sensor) for sensor in host.sensors or ()],
            [self.events, survey.passes, self._settings.period_ns, self.cpus, self.per_socket],
            [self.pin, self.warmups],
        ]

    def command(self, case: Case, variant: Mapping[str, Scalar], run_folder: Path) -> list[str]:
        (workload,) = case.workloads
        env = [f"{name}={value}" for name, value in workload.env.items()]
        return [*(["env", *env] if env else []), *workload.argv]

    def execute(
        self,
        case: Case,
        variant: Mapping[str, Scalar],
        run: Run,
        dataset: Dataset,
        limits: Limits,
        progress: Callable[[str], None],
    ) -> Run:
        (workload,), name = case.workloads, self.lane(variant)
        settings, survey = self._settings, self._surveys[name]
        if frequency := case.frequency_mhz:
            frequency = run.sweep[FREQUENCY] = survey.frequencies[frequency]
        if "event_group" in variant:
            settings = replace(settings, event_pass=int(variant["event_group"]))
        if self.pin:
            workload = replace(workload, env={"OMP_PROC_BIND": "true", **workload.env})
        with (
            open_session(self._hosts[name], settings, has_command=True) as session,
            alone(session, progress),
        ):
            if session.plan.passes != survey.passes:
                raise WattrigError(
                    f"The events now need {session.plan.passes} groups on {name}, not {survey.passes}. "
                    "Stop whatever else uses its counters."
                )
            stored = record_workload(
                session,
                workload,
                run,
                dataset,
                pin=survey.cpus[: workload.cores] if self.pin else None,
                frequency_mhz=frequency,
                warmups=self.warmups,
                timeout_s=limits.timeout_s,
                stall_s=limits.stall_s,
            )
        if stored.status == "partial":
            # Under its planned id it would pass for the whole run, and join the other event groups' totals.
            aside = make_run_id(f"part-{stored.workload}", [stored.run_id, str(stored.started)])
            refile(dataset, stored, stored.model_copy(update={"run_id": aside, "experiment": None}))
            raise WattrigError(f"{stored.cause} What had arrived is kept as the partial run {aside}.")
        return stored


def _check_fit(survey: Survey, cases: list[Case]) -> None:
    for workload in (case.workloads[0] for case in cases):
        if workload.threads > len(survey.cpus):
            raise InputError(
                f"{workload.name} is to run {workload.threads} threads on {len(survey.cpus)} CPUs. "
                "Lower `threads` or `cores`."
            )
        if missing := [path for path in workload.binaries if not survey.digests[path]]:
            raise InputError(f"{workload.name} needs {missing[0]}. Build it, or correct its suite's `root`.")
