"""A BMC's power through Redfish."""

import math
from typing import Any, Dict, List, NamedTuple, Optional, Set, Tuple

from collector.agent.meters import Meter, MeterError, MeterSpec, Reading, choose, total_watts
from collector.agent.meters.redfish_service import Key, ResourceError, Service, dig, link

KEYS = ("address", "user", "password_env", "timeout", "sensor", "domain", "ca_file", "fingerprint")

_SERVERS = (None, "RackMount", "StandAlone", "Blade", "Sled", "Cartridge", "Other")  # as `ChassisType`
_JOULES = (("EnergyJoules", 1.0), ("EnergykWh", 3.6e6))
_MOST_MEMBERS = 1024


class _Source(NamedTuple):
    name: str
    path: str
    keys: Tuple[Key, ...]
    is_total: bool = False
    joules: Optional[float] = None  # for each unit, if it is an energy


class _Survey:
    """Looks through a service, past any broken resource, such as an unplugged enclosure's."""

    def __init__(self, service: Service) -> None:
        self._service = service
        self.faults: List[str] = []

    def get(self, path: str) -> Dict[str, Any]:
        try:
            return self._service.get(path)
        except ResourceError as error:
            self.faults.append(error.found)
            return {}

    def members(self, path: str) -> List[Tuple[str, Dict[str, Any]]]:
        paths: List[str] = []
        pages: Set[str] = set()
        while path and path not in pages and len(pages) + len(paths) < _MOST_MEMBERS:
            pages.add(path)
            page = self.get(path)
            members = page.get("Members")
            paths += map(link, members if isinstance(members, list) else [])
            path = str(page.get("Members@odata.nextLink") or "")
        return [(member, self.get(member)) for member in paths[:_MOST_MEMBERS]]


def _summaries(survey: _Survey, chassis: Dict[str, Any]) -> List[_Source]:
    """From the two resources that sum a chassis up. They agree, so only the first total is marked."""
    name, sources = str(chassis.get("Id")), []
    path = link(chassis, "EnvironmentMetrics")
    metrics = survey.get(path)
    if dig(metrics, "PowerWatts", "Reading"):
        sources.append(_Source(name + "/PowerWatts", path, ("PowerWatts", "Reading"), True))
    controls = survey.get(link(chassis, "Power")).get("PowerControl")
    for i, control in enumerate(controls if isinstance(controls, list) else []):
        label = "{}/{}".format(name, dig(control, "Name") or "PowerControl")
        context = dig(control, "PhysicalContext")
        is_total = context == "Chassis" or (context is None and i == 0)
        keys = ("PowerControl", i, "PowerConsumedWatts")
        sources.append(_Source(label, link(chassis, "Power"), keys, is_total))
    for key, joules in _JOULES:
        if dig(metrics, key, "Reading"):
            sources.append(_Source(f"{name}/{key}", path, (key, "Reading"), True, joules))
    total = next((s for s in sources if s.is_total and chassis.get("ChassisType") in _SERVERS), None)
    return [source._replace(is_total=source is total) for source in sources]


def _sensors(survey: _Survey, chassis: Dict[str, Any]) -> List[_Source]:
    return [
        _Source(
            "{}/{}".format(chassis.get("Id"), sensor.get("Id")),
            path,
            ("Reading",),
            str(sensor.get("Id")).lower().endswith("total_power"),
        )
        for path, sensor in survey.members(link(chassis, "Sensors"))
        if sensor.get("ReadingType") == "Power"
    ]


def _choose(service: Service, spec: MeterSpec) -> List[_Source]:
    survey = _Survey(service)
    every_chassis = [chassis for _, chassis in survey.members("/redfish/v1/Chassis")]
    found = [source for chassis in every_chassis for source in _summaries(survey, chassis)]
    wanted = {name.casefold() for name in spec.sensor}
    # Single sensors cost a request each, so they are listed only if need be.
    names = {source.name.casefold() for source in found}
    is_enough = wanted <= names if wanted else any(source.is_total for source in found)
    if not is_enough:
        found += [source for chassis in every_chassis for source in _sensors(survey, chassis)]
    places = [(source.path, source.keys) for source in found]
    found = [source for i, source in enumerate(found) if places[i] not in places[:i]]
    totals = [i for i, source in enumerate(found) if source.is_total]
    try:
        chosen = [found[i] for i in choose(spec, service.where, [source.name for source in found], totals)]
    except MeterError as error:
        if survey.faults:
            raise MeterError(f"{error.found} {survey.faults[0]}", error.fix) from None
        raise
    if len({source.joules is None for source in chosen}) > 1:
        raise MeterError("The sensors named mix energy and power.", "Name sensors of one kind.")
    return chosen


class _RedfishMeter(Meter):
    name = "redfish"
    slow = True

    def __init__(self, service: Service, spec: MeterSpec) -> None:
        self._service, self._sources = service, _choose(service, spec)
        self.source = "Redfish " + " + ".join(source.name for source in self._sources)
        self.channels = [spec.channel]
        self.cumulative = self._sources[0].joules is not None
        if self.cumulative:
            self.period_ns = 10 * self.resolution_ns  # or a row would hold one refresh, or none, or two
        self._last_joules = 0.0

    def read(self) -> Reading:
        try:
            resources = {path: self._service.get(path) for path in {source.path for source in self._sources}}
        except MeterError:
            return [None]
        values = [dig(resources[source.path], *source.keys) for source in self._sources]
        if not all(type(value) in (int, float) and math.isfinite(value) for value in values):
            return [None]
        if not self.cumulative:
            return [total_watts(values)]
        if not all(value > 0 for value in values):  # firmware says 0 when it has no reading
            return [None]
        joules = sum(value * source.joules for value, source in zip(values, self._sources))
        last, self._last_joules = self._last_joules, joules
        return [joules if joules >= last else None]

    def close(self) -> None:
        self._service.close()


def open_meter(spec: MeterSpec, root: str) -> Meter:
    service = Service(spec)
    try:
        return _RedfishMeter(service, spec)
    except MeterError:
        service.close()
        raise
