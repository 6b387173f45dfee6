"""However known power is written down and imported, its joules come back, or else the file is refused."""

from random import Random

import pytest

from collector.errors import InputError
from collector.importing import import_paths
from tests.importers.spelling import LAYOUTS, known_power

SEEDS = 15
ROWS_AT_FIRST = 8


@pytest.mark.parametrize("layout", LAYOUTS, ids=lambda it: it.__name__)
def test_the_joules_come_back(load, save, layout):
    refusals = []
    for seed in range(SEEDS):
        name = f"{layout.__name__} {seed}"
        truth = known_power(Random(name))
        states = [truth] if seed % 3 else [truth.first(ROWS_AT_FIRST), truth, truth]  # it grows, then rests
        first, *later = (layout(Random(f"{name} spelt"), state) for state in states)
        try:
            loaded = load(first.content, first.name, **first.options)
            for written in later:
                import_paths(save(written.content, written.name), loaded.dataset.path, **written.options)
        except InputError as error:
            refusals.append((seed, str(error)))
        else:
            # In joules, RAPL's range is 0.67 J larger if read from its register than from sysfs.
            expected = pytest.approx([first, *later][-1].joules, rel=1e-5, abs=0.7)
            assert loaded.stored_joules() == expected, seed
    assert len(refusals) <= SEEDS / 5, refusals
