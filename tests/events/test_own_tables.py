"""Processor tables in the user's folder."""

import pytest

from collector.errors import InputError
from collector.events import machine_types, plan_events, table, type_facts
from tests.events.machines import broadwell, columns

OWN = 'extends = "broadwell-ep"\ndefault = ["cycles", "walks"]\nevents.walks = { code = 0x0108 }\n'


@pytest.fixture
def save(tmp_path, monkeypatch):
    def forget():
        table.load_table.cache_clear()
        table.table_for.cache_clear()

    monkeypatch.setenv("XDG_CONFIG_HOME", str(tmp_path))
    (folder := tmp_path / "wattrig/processors").mkdir(parents=True)
    forget()
    yield lambda name, text: (folder / f"{name}.toml").write_text(text)
    forget()


@pytest.mark.parametrize("name", ["lab", "broadwell-ep"])
def test_a_users_table_goes_before_ours(save, name):
    save(name, OWN)
    plan = plan_events(broadwell())
    assert (plan.machine, [event.code for event in plan.groups[0].events]) == (name, ["r3c", "r108"])
    assert "seven" in plan_events(broadwell(), ["seven"]).feature_sets
    assert name in machine_types() and columns(plan_events(type_facts(name))) == ["cycles", "walks"]


def test_other_processors_keep_our_tables(save):
    save("zen", 'extends = "zen"\ncounters = 1')
    assert [table.table_for(cpu).counters for cpu in ("AuthenticAMD-23-01", "AuthenticAMD-23-31")] == [1, 6]


@pytest.mark.parametrize(
    ("text", "message"),
    [
        (OWN + "countres = 4", "Did you mean 'counters'"),
        (OWN + "counters = 0", "`counters` cannot be 0"),
        (OWN + 'match = "("', "`match` cannot be"),
        (OWN + 'match = ""', "`match` is empty"),
        (OWN + "quantities = 3", "`quantities` cannot be 3"),
        (OWN + "quantities.stals = { walks = 1 }", "Did you mean 'stalls'"),
        (OWN + "quantities.stalls = { wakls = 1 }", "Did you mean 'walks'"),
        (OWN.replace("code", "cod"), "Did you mean 'code'"),
        (OWN.replace("0x0108", '"108"'), "`events.code` cannot be"),
        (OWN.replace("-ep", ""), "Did you mean 'broadwell-ep'"),
        ('extends = "other"', "which extends it"),
        ("counters = 4", "`match` is missing"),
        ("counters = ", "not valid TOML"),
    ],
)
def test_a_mistake_is_named_with_its_file(save, text, message):
    save("lab", text)
    save("other", 'extends = "lab"')
    with pytest.raises(InputError, match=rf"lab\.toml.*{message}"):
        plan_events(broadwell())
