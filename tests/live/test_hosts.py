import pytest
from hypothesis import given
from hypothesis import strategies as st

from collector.errors import InputError
from collector.live import Host, resolve_hosts
from collector.live.settings import HostOptions
from collector.units import expand_hosts

FLEET = """
["*"]
sudo = true

["node[01-03]"]
gateway = "admin"
sensors = ["rapl", { kind = "dcmi", address = "192.0.2.[11-13]", user = "ADMIN", password_env = "BMC" }]

[node03]
sudo = false
"""


def test_ranges_keep_their_padding():
    assert expand_hosts("a, r[1-2]n[08-09,11]", 7) == [
        "a",
        "r1n08",
        "r1n09",
        "r1n11",
        "r2n08",
        "r2n09",
        "r2n11",
    ]


@pytest.mark.parametrize("saved", [FLEET, "\ufeff" + FLEET.replace("\n", "\r\n")])
def test_later_tables_win_and_addresses_follow_the_range(tmp_path, saved):
    (tmp_path / "hosts.toml").write_bytes(saved.encode())
    second, third, other = resolve_hosts(["me@NODE02:2222", "node03,other,node03"], tmp_path / "hosts.toml")
    assert (second.label, second.sudo, second.gateway) == ("NODE02", True, "admin")
    assert [host.sensors[1].address for host in (second, third)] == ["192.0.2.12", "192.0.2.13"]
    assert (third.sudo, other.sudo, other.sensors) == (False, True, None)
    assert "BMC" in second.secret_variables


def test_the_default_file_covers_this_machine_and_options_override_it(tmp_path):
    (tmp_path / "config" / "wattrig").mkdir(parents=True)
    (tmp_path / "config" / "wattrig" / "hosts.toml").write_text('[local]\nmachine = "lab"\nsudo = true')
    (host,) = resolve_hosts(sudo=False)
    assert (host.is_local, host.machine, host.sudo) == (True, "lab", False)


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("[node[1-2]]", "Put odd names in quotes"),
        ("[a]\nsenors = []", "Did you mean 'sensors'"),
        ("[a.example.org]\nsudo = true", "needs quotes"),
        ("sudo = true", "outside any table"),
        ("[a]\nsudo = 'perhaps'", "`sudo` is wrong. It should be a valid boolean"),
        ("[a]\nsudo_password = 'hunter2'", "keep passwords in variables"),
        ("[a]\nsensors = [{kind = 'dcmi', password = 'hunter2'}]", "password_env"),
        ("['a[1-3]']\nsensors = [{kind = 'dcmi', address = 'b[1-2]'}]", "2 addresses for 3 hosts"),
        ("['a[3-1]']", "runs backwards"),
        ("['a[0-999999999][0-999999999]']", "more than 4,096"),
        pytest.param("a = " + "[" * 3000 + "]" * 3000, "nests too deeply", id="nested"),
    ],
)
def test_mistakes_are_named(tmp_path, text, message):
    (tmp_path / "hosts.toml").write_text(text)
    with pytest.raises(InputError, match=message) as refusal:
        resolve_hosts(["a"], tmp_path / "hosts.toml")
    assert "hunter2" not in str(refusal.value)


@given(st.text("ab01-,[]@:. $;", max_size=12))
def test_any_name_is_a_plain_destination_or_is_refused(name):
    try:
        hosts = resolve_hosts([name], "/dev/null")
    except InputError:
        return
    assert all(host.name[0] != "-" and not set(host.name) & set(" $;[],") for host in hosts)


def test_a_port_out_of_range_is_refused_rather_than_wrapped():
    with pytest.raises(InputError, match="is not a host"):
        resolve_hosts(["node:99999"])


def test_options_override_named_hosts_and_host_objects_alike():
    for hosts in ("node[01-02]", [Host(name="node01", sensors=["dcmi"]), "node02"]):
        found = HostOptions(hosts, sudo=True, sensors="rapl").resolve()
        assert found == [Host(name=name, sudo=True, sensors=["rapl"]) for name in ("node01", "node02")]
