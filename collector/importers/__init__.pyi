from collector.importers.jobs import Labelling as Labelling
from collector.importers.jobs import label_runs as label_runs
