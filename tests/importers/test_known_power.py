"""However known power is written down, its joules come back, or else the file is refused."""

from random import Random

import pytest

from collector.errors import InputError
from tests.importers.spelling import LAYOUTS, known_power

SEEDS = 20


@pytest.mark.parametrize("layout", LAYOUTS, ids=lambda it: it.__name__)
def test_the_joules_come_back(load, layout):
    refusals = []
    for seed in range(SEEDS):
        random = Random(f"{layout.__name__} {seed}")
        written = layout(random, known_power(random))
        try:
            loaded = load(written.content, written.name, **written.options)
        except InputError as error:
            refusals.append((seed, str(error)))
        else:
            # In joules, RAPL's range is 0.67 J larger if read from its register than from sysfs.
            assert loaded.stored_joules() == pytest.approx(written.joules, rel=1e-5, abs=0.7), seed
    assert len(refusals) <= SEEDS / 5, refusals
