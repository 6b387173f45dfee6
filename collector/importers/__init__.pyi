from collector.importers.formats.choice import FileFormat as FileFormat
from collector.importers.labels import Labelling as Labelling
from collector.importers.labels import label_runs as label_runs
from collector.importers.ledger import Ledger as Ledger
from collector.importers.options import ImportOptions as ImportOptions
from collector.importers.timing.trace import Trace as Trace
