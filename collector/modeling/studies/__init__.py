"""Studies: questions about counters, training data and machines, answered on workloads held out."""

from collector.modeling.studies.adaptation import adapted
from collector.modeling.studies.driver import KINDS, study
from collector.modeling.studies.result import Answer, Study
from collector.modeling.studies.steady import steady_state

__all__ = ["KINDS", "Answer", "Study", "adapted", "steady_state", "study"]
