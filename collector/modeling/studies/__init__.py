"""Studies: questions about counters, training data and machines, answered on workloads held out."""

from collector.modeling.preprocessing import steady_state
from collector.modeling.studies.adaptation import adapted
from collector.modeling.studies.driver import study
from collector.modeling.studies.result import Study

__all__ = ["Study", "adapted", "steady_state", "study"]
