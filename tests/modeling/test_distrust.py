import pandas as pd
import pytest

from collector.errors import InputError
from collector.modeling import evaluate, train
from collector.modeling.studies import study
from tests.modeling import machine

NAMES = ["bt", "cg", "ep", "fft", "is", "lu", "mg", "sp"]


def with_frozen(folder, frozen):
    tables = {name: machine.logged(seed) for seed, name in enumerate(NAMES)}
    for name in frozen:
        tables[name]["power_w"] = 41.37
    tables["sp"].loc[:4, "power_w"] = None
    return machine.imported(folder, tables, counts="rates")


def test_two_frozen_runs_of_eight_cost_nothing_and_are_counted(tmp_path):
    sound, faulty = with_frozen(tmp_path / "a", []), with_frozen(tmp_path / "b", ["bt", "cg"])
    best, ours = (train(each, "linear", holdout="fft,lu") for each in (sound, faulty))
    assert ours.holdout.mape_percent == pytest.approx(best.holdout.mape_percent, abs=0.05)
    assert train(faulty, "linear", holdout="fft,lu", include="distrusted").holdout.mape_percent > 10
    for notes in (ours.notes, evaluate(ours, faulty).notes, study("errors", faulty).notes):
        said = " ".join(notes)
        assert "Left out 240 of 960 rows, in 2 runs: they are not trusted." in said
        assert "Left out 5 of 960 rows: they have no power reading" in said
        assert "froze" in said


def test_a_holdout_that_is_drawn_has_rows_to_score(tmp_path):
    drawn = list(train(with_frozen(tmp_path / "a", []), "linear").holdout.workloads)
    faulty = with_frozen(tmp_path / "b", drawn)
    model = train(faulty, "linear")
    assert model.holdout.mape_percent < 1.5
    seed = int(model.notes[-1].partition("seed ")[2].partition(",")[0])
    assert list(train(faulty, "linear", seed=seed).holdout.workloads) == list(model.holdout.workloads)
    with pytest.raises(InputError, match="none that is trusted"):
        train(faulty, "linear", holdout=drawn)


def test_with_every_meter_frozen_the_refusal_says_so(tmp_path):
    with pytest.raises(InputError, match=r"No reading of node:total power is trusted.*froze"):
        train(with_frozen(tmp_path, NAMES))


def test_predict_flags_distrusted_rows_and_withholds_their_power(wattrig, tmp_path):
    faulty = with_frozen(tmp_path, ["bt", "cg"])
    train(faulty, "linear").save(tmp_path / "m.json")
    result = wattrig("predict", tmp_path / "m.json", faulty.path, "-o", tmp_path / "out.csv", "--json").json
    rows = pd.read_csv(tmp_path / "out.csv")
    assert set(rows.workload[~rows.trusted]) == {"bt", "cg"} and result["distrusted_rows"] == 240
    assert rows.power_w[~rows.trusted].isna().all() and rows.predicted_w.notna().all()
    assert rows.power_w[rows.trusted].isna().sum() == 5
