"""Recording through a real sshd."""

import getpass
import os
import pickle
import shutil
import subprocess
import tempfile
import threading
from contextlib import contextmanager
from pathlib import Path

import psutil
import pytest

from collector.agent import login
from collector.errors import InputError, WattrigError
from collector.live import (
    Host,
    LinkError,
    Settings,
    agent,
    connect,
    connection,
    openssh,
    record,
    with_sudo_password,
)
from tests.live.helpers import assert_gapless, has_ended, needs_counting, needs_cpus, stored, touching
from tests.live.sshd import SSHD, Relay, certify, free_port, make_key, running_sshd, wait_until

FAULTS = Settings(events=["page-faults"])
SLEEPER = ["sh", "-c", "sleep 600 & sleep 1.2; echo $!; wait"]


def host(name="rig", **keys):
    return Host(name=name, **{"sensors": ()} | keys)


def assert_reaches(name):
    """Returns the client that carries the agent."""
    with connect(host(name)) as remote:
        assert "SSH_CONNECTION" in remote.call(login.describe).env
        return "ssh" if any("BatchMode=yes" in each.cmdline() for each in clients()) else "fabric"


def clients():
    return [each for each in psutil.Process().children() if each.name() == "ssh" and not has_ended(each.pid)]


def prepend(path, text):
    path.write_text(text + path.read_text())


@pytest.fixture
def short_folder():
    with tempfile.TemporaryDirectory(dir="/tmp") as name:  # a socket's path is limited
        yield Path(name)


@contextmanager
def serving(address, *argv):
    with subprocess.Popen(argv, stdin=subprocess.DEVNULL, stdout=subprocess.DEVNULL) as server:
        try:
            wait_until(address.exists)
            yield
        finally:
            server.terminate()


@contextmanager
def ssh_agent(address, key):
    with serving(address, "ssh-agent", "-D", "-a", address):
        subprocess.run(["ssh-add", "-q", key], env=os.environ | {"SSH_AUTH_SOCK": str(address)}, check=True)
        yield


@needs_counting
def test_records_despite_a_talkative_login(tmp_path, sshd):
    (sshd.home / ".bashrc").write_text("echo welcome; echo to the machine >&2\n")
    recording = record(tmp_path / "d", touching(3000), settings=FAULTS, hosts=[host()])
    (run,) = recording.runs
    assert (run.status, run.host) == ("ok", "rig")
    assert stored(recording.dataset, run.run_id)["page-faults"].sum() >= 3000
    assert_gapless(recording.dataset, run.run_id)


def test_unknown_and_changed_host_keys_are_refused(sshd):
    known = sshd.home / ".ssh" / "known_hosts"
    known.write_text("")
    with pytest.raises(WattrigError, match="is not in known_hosts"):
        assert_reaches("rig")
    known.write_text(f"[127.0.0.1]:{sshd.port} {make_key(sshd.home / 'other')}")
    with pytest.raises(WattrigError, match="has changed"):
        assert_reaches("rig")
    assert "Accepted" not in sshd.log


def test_includes_hashed_keys_and_aliases_are_honoured(sshd):
    folder = sshd.home / ".ssh"
    (folder / "known_hosts").write_text("")
    (folder / "own_hosts").write_text(f"farm {sshd.host_key}")
    subprocess.run(["ssh-keygen", "-H", "-f", folder / "own_hosts"], check=True, capture_output=True)
    with (folder / "own_hosts").open("a") as file:
        file.write(f"@cert-authority other {sshd.host_key}\nnonsense here too\n")
    sshd.add_alias("node", known=False, HostKeyAlias="farm", UserKnownHostsFile=folder / "own_hosts")
    (folder / "config").rename(folder / "farm.conf")
    (folder / "config").write_text(f"Include {folder}/*.conf\nIdentityFile ~/.ssh/absent\nProxyJump none\n")
    assert assert_reaches("node") == "fabric"


@pytest.mark.parametrize("client", ["fabric", "ssh"])
def test_jump_hosts_are_taken_in_order_and_their_keys_checked(sshd, client):
    with running_sshd(sshd.home.with_name("second")) as second:
        keys = {"IdentityFile": second.client_key, "IdentityAgent": "none" if client == "ssh" else None}
        sshd.add_alias("inner", port=second.port, known=False, **keys)
        sshd.add_alias("far", ProxyJump="rig,inner")
        with pytest.raises(WattrigError, match="host key of inner"):
            assert_reaches("far")
        with (sshd.home / ".ssh" / "known_hosts").open("a") as file:
            file.write(f"[127.0.0.1]:{second.port} {second.host_key}")
        assert assert_reaches("far") == client
        assert "Starting session" in sshd.log
        assert "Accepted" in second.log
        assert "Starting session" not in second.log


def test_a_proxy_command_is_used(sshd):
    proxy = f"ssh -F {sshd.home}/.ssh/config -o UserKnownHostsFile={sshd.home}/.ssh/known_hosts -W %h:%p rig"
    assert_reaches(sshd.add_alias("proxied", ProxyCommand=proxy))
    assert sshd.log.count("Connection from") == 2


def test_jump_hosts_in_a_circle_are_refused(sshd):
    sshd.add_alias("hen", ProxyJump="egg", port=free_port())
    sshd.add_alias("egg", ProxyJump="hen", port=free_port())
    with pytest.raises(InputError, match="circle"):
        assert_reaches("hen")


def test_keys_come_from_ssh_agent(sshd, monkeypatch, short_folder):
    sshd.add_alias("keyless", IdentityFile=None)
    with pytest.raises(WattrigError, match="accepted no key"):
        assert_reaches("keyless")
    with ssh_agent(short_folder / "agent", sshd.client_key):
        assert_reaches(sshd.add_alias("own", IdentityFile=None, IdentityAgent=short_folder / "agent"))
        monkeypatch.setenv("SSH_AUTH_SOCK", str(short_folder / "agent"))
        assert assert_reaches("keyless") == "fabric"
        with connect(host(sshd.add_alias("lent", ForwardAgent="yes", Compression="yes"))) as remote:
            assert "SSH_AUTH_SOCK" not in remote.call(login.describe).env


@pytest.mark.parametrize("file", [".ssh/config", "system_config"])
def test_match_final_all_as_rhel_has_it(sshd, file):
    (sshd.home / "policy").write_text("Ciphers aes256-ctr\nGSSAPIAuthentication yes\n")
    with (sshd.home / file).open("a") as config:
        config.write(f"Match final all\n  Include {sshd.home}/policy\n")
    assert assert_reaches("rig") == "fabric"


@pytest.mark.parametrize("section", ["Host lab", "Match localnetwork 192.0.2.0/24", "Match !all"])
def test_what_is_set_for_others_does_not_turn_off_host_key_checking(sshd, section):
    (sshd.home / "lab").write_text("Host *\n  StrictHostKeyChecking no\n")
    prepend(sshd.home / ".ssh" / "config", f"{section}\n  Include {sshd.home}/lab\n")
    (sshd.home / ".ssh" / "known_hosts").write_text("")
    is_understood = subprocess.run(["ssh", "-G", "rig"], capture_output=True).returncode == 0
    with pytest.raises(WattrigError, match="not in known_hosts" if is_understood else "localnetwork"):
        assert_reaches("rig")
    assert "Accepted" not in sshd.log


def test_a_control_master_is_shared_and_none_is_left(sshd, short_folder):
    control = short_folder / "control"
    sshd.add_alias("shared", ControlPath=control, ControlMaster="auto", ControlPersist="30")
    assert_reaches("shared")
    assert not control.exists()
    with serving(control, "ssh", "-MN", "-o", "ControlPersist=no", "shared"):
        (sshd.home / "client.pub").unlink()  # as where each new login wants a second factor
        assert_reaches("shared")
    assert sshd.log.count("Accepted publickey") == 2


def test_a_user_certificate_is_shown(sshd):
    make_key(key := sshd.home / "certified")
    certify(sshd.home / "authority", key, "-n", getpass.getuser())
    certificate = Path(f"{key}-cert.pub").rename(sshd.home / "today.pub")
    assert_reaches(sshd.add_alias("certified", IdentityFile=key, CertificateFile=certificate))
    assert "ED25519-CERT" in sshd.log


def test_a_host_certificate_is_checked(sshd):
    known = sshd.home / ".ssh" / "known_hosts"
    known.write_text(f"@cert-authority * {make_key(sshd.home / 'other')}")
    with pytest.raises(WattrigError, match="not in known_hosts"):
        assert_reaches("rig")
    known.write_text(f"@cert-authority * {(sshd.home / 'authority.pub').read_text()}")
    assert_reaches("rig")


@pytest.mark.parametrize("way", ["marker", "file", "file with a space", "algorithms"])
def test_a_known_key_that_ssh_would_refuse_is_refused(sshd, way):
    (sshd.home / "more hosts").write_text(f"@revoked * {sshd.host_key}")
    known = sshd.home / ".ssh" / "known_hosts"
    options = {
        "marker": {},
        "file": {"RevokedHostKeys": sshd.home / "host.pub"},
        "file with a space": {"UserKnownHostsFile": f'{known} "{sshd.home}/more hosts"'},
        "algorithms": {"HostKeyAlgorithms": "rsa-sha2-512"},
    }
    if way == "marker":
        prepend(known, f"@revoked * {sshd.host_key}")
    with pytest.raises(WattrigError, match=r"revoked|no matching host key type"):
        assert_reaches(sshd.add_alias("distrusted", **options[way]))
    assert "Accepted" not in sshd.log


def test_keys_from_a_command_or_accepted_when_new(sshd):
    known = sshd.home / ".ssh" / "known_hosts"
    listed = known.rename(sshd.home / "listed")
    assert_reaches(sshd.add_alias("asked", known=False, KnownHostsCommand=f"/bin/cat {listed}"))
    assert_reaches(sshd.add_alias("new", known=False, StrictHostKeyChecking="accept-new"))
    assert sshd.host_key.split()[1] in known.read_text()


def test_ssh_tries_a_login_that_fabric_cannot_make(sshd):
    shutil.copy(sshd.client_key, sshd.home / f"key-{sshd.port}")
    assert assert_reaches(sshd.add_alias("tokens", IdentityFile=sshd.home / "key-%p")) == "ssh"


def test_a_second_factor_is_never_asked_for(tmp_path, monkeypatch, capfd):
    settings = "AuthenticationMethods publickey,password\nPasswordAuthentication yes"
    with running_sshd(tmp_path / "home", settings=settings) as server:
        server.configure_ssh(monkeypatch)
        with pytest.raises(WattrigError, match="ControlMaster"):
            assert_reaches("rig")
        assert "Partial publickey" in server.log
    assert capfd.readouterr() == ("", "")


def test_settings_for_a_terminal_do_not_get_in_the_way(sshd):
    (sshd.home / ".bashrc").write_text("printf welcome; echo to the machine >&2\n")
    options = {
        "RequestTTY": "force",
        "RemoteCommand": "tmux",
        "LocalCommand": "echo hello",
        "LogLevel": "DEBUG",
    }
    sshd.add_alias("cosy", PermitLocalCommand="yes", Compression="yes", **options)
    assert assert_reaches("cosy") == "ssh"
    assert not clients()


def test_a_name_is_text_to_ssh(sshd):
    assert assert_reaches(f"{getpass.getuser()}@rig:{sshd.port}") == "fabric"
    with pytest.raises(InputError, match=r"invalid characters"):
        openssh.find_route(f"-oProxyCommand=touch {sshd.home}/made", os.environ)


def test_a_missing_ssh_is_explained(tmp_path, monkeypatch):
    monkeypatch.setenv("PATH", str(tmp_path))
    with pytest.raises(InputError, match="OpenSSH"):
        assert_reaches("127.0.0.1:1")


def test_a_missing_python_is_explained(sshd):
    with pytest.raises(WattrigError, match=r"Python did not start on rig.*no-python.*hosts file"):
        connect(host(python="no-python")).__enter__()


@needs_counting
def test_one_hosts_failure_does_not_harm_the_rest(tmp_path, sshd, wattrig):
    for name in ("n1", "n3"):
        sshd.add_alias(name)
    sshd.add_alias("n2", port=free_port())
    arguments = ("-o", tmp_path / "d", "--host", "n[1-3]", "--sensor", "none", "--json", "--", "true")
    result = wattrig("record", *arguments, status=1).json
    assert sorted((run["host"], run["status"]) for run in result["runs"]) == [("n1", "ok"), ("n3", "ok")]
    assert "Cannot reach n2" in result["errors"]["n2"]


@needs_counting
@pytest.mark.parametrize(
    ("is_silent", "options"),
    [(False, {}), (True, {}), (True, {"IdentityAgent": "none"})],
    ids=["cut", "silent", "silent ssh"],
)
def test_a_lost_link_stops_the_workload_and_keeps_a_partial_run(
    tmp_path, sshd, monkeypatch, is_silent, options
):
    sleepers = []
    monkeypatch.setattr(agent, "SILENCE_S", 3.0 if is_silent else 20.0)
    with Relay(sshd.port) as relay:

        def lose_link(output, _is_stderr):
            sleepers.append(int(output))
            relay.is_silent = is_silent
            if not is_silent:
                relay.cut()

        target = host(sshd.add_alias("relayed", port=relay.port, **options))
        recording = record(tmp_path / "d", SLEEPER, hosts=[target], on_output=lose_link)
        assert not clients()
        wait_until(lambda: has_ended(sleepers[0]))
    (run,) = recording.runs
    assert run.status == "partial"
    assert "was lost" in run.cause
    assert isinstance(recording.errors["relayed"], LinkError)
    assert_gapless(recording.dataset, run.run_id)


@needs_cpus
def test_a_long_recording_reconnects(tmp_path, sshd):
    stop, folder = threading.Event(), tmp_path / "d"

    def cut_once_and_stop(relay):
        try:
            first = wait_until(
                lambda: [p for p in folder.glob("staging/*.journal") if p.stat().st_size > 4000]
            )
            relay.cut()
            wait_until(lambda: set(folder.glob("staging/*.journal")) - set(first))
        finally:
            stop.set()

    with Relay(sshd.port) as relay:
        threading.Thread(target=cut_once_and_stop, args=[relay]).start()
        target = host(sshd.add_alias("relayed", port=relay.port))
        recording = record(folder, duration="2min", settings=FAULTS, hosts=[target], stop=stop)
    assert ["was lost" in run.cause for run in recording.runs] == [True, False]
    assert not recording.has_failed


@needs_counting
def test_a_gateway_with_another_clock_is_reconciled(tmp_path, sshd):
    shifted = ["unshare", "--time", "--monotonic", "5000", "--fork", "--kill-child"]
    if not shutil.which("unshare") or subprocess.run([*shifted, "true"], capture_output=True).returncode:
        pytest.skip("this user cannot make a time namespace")
    watts = tmp_path / "watts"
    watts.write_text("100\n")
    with running_sshd(tmp_path / "gateway", shifted) as gateway:
        sshd.add_alias("gateway", port=gateway.port, known=False, IdentityFile=gateway.client_key)
        with (sshd.home / ".ssh" / "known_hosts").open("a") as file:
            file.write(f"[127.0.0.1]:{gateway.port} {gateway.host_key}")
        meter = {"kind": "command", "command": ["cat", str(watts)], "on_gateway": True, "period": "20ms"}
        step = ["sh", "-c", f"sleep 0.5; echo 300 1<>{watts}; sleep 0.5"]
        recording = record(
            tmp_path / "d", step, settings=FAULTS, hosts=[host(sensors=[meter], gateway="gateway")]
        )
    readings = stored(recording.dataset, recording.runs[0].run_id, "command")
    assert list(readings.power_w.unique()) == [100, 300]
    assert readings[readings.power_w == 300].end_ns.min() > 450_000_000


@pytest.fixture
def sudo_rig(monkeypatch):
    """An sshd in a private mount namespace, where the user `tester` has sudo with a password."""
    tools = all(map(shutil.which, ("sudo", "unshare", "openssl")))
    if os.geteuid() or not (SSHD and tools and os.path.exists("/usr/bin/python3")):
        pytest.skip("needs root, sshd, sudo, unshare, openssl and /usr/bin/python3")
    with tempfile.TemporaryDirectory(dir="/tmp") as name:  # TMPDIR may be closed to other users
        folder = Path(name)
        folder.chmod(0o755)
        hashed = subprocess.run(["openssl", "passwd", "-6", "-stdin"], input=b"open sesame", stdout=-1).stdout
        files = {
            "passwd": Path("/etc/passwd").read_text() + f"tester:x:60123:60123::{folder}:/bin/sh\n",
            "shadow": f"root:*:19000::::::\ntester:{hashed.decode().strip()}:19000::::::\n",
            "sudoers": "Defaults env_reset, !lecture, !fqdn, timestamp_timeout=0\ntester ALL=(ALL) ALL\n",
        }
        for file, text in files.items():
            (folder / file).write_text(text)
        (folder / "sudoers").chmod(0o440)
        mounts = "".join(f"mount --bind {folder}/{file} /etc/{file} && " for file in files)
        wrapper = [
            "unshare",
            "-m",
            "sh",
            "-c",
            f'{mounts}mount -t tmpfs -o mode=755 run /run && mkdir /run/sshd && exec "$@"',
            "sh",
        ]
        with running_sshd(folder / "home", wrapper, path="/usr/bin:/bin:/own/path") as server:
            server.configure_ssh(monkeypatch)
            yield host(server.add_alias("guarded", User="tester"), sudo=True)


@needs_cpus
def test_sudo_asks_once_and_the_workload_runs_as_the_login_user(tmp_path, sudo_rig, monkeypatch):
    with pytest.raises(InputError, match="WATTRIG_SUDO_PASSWORD"):
        with_sudo_password(sudo_rig)
    prompts = []
    monkeypatch.setattr(connection, "_typed_password", [])
    monkeypatch.setattr("sys.stdin.isatty", lambda: True)
    monkeypatch.setattr("getpass.getpass", lambda prompt: prompts.append(prompt) or "open sesame")
    twin = sudo_rig.model_copy(update={"name": "tester@guarded"})
    command = ["sh", "-c", "id -u >/dev/stdout; echo $PATH; env"]
    recording = record(tmp_path, command, settings=FAULTS, hosts=[sudo_rig, twin])
    assert len(prompts) == 1
    assert len(recording.runs) == 2
    for run in recording.dataset.runs():
        assert run.details["counted"] == "cpus"
        log = (recording.dataset.folder(run.run_id) / "log.txt").read_text()
        assert log.startswith("60123\n/usr/bin:/bin:/own/path\n")
    assert not any(b"sesame" in path.read_bytes() for path in tmp_path.rglob("*") if path.is_file())

    carried = pickle.loads(pickle.dumps(with_sudo_password(sudo_rig)))
    assert carried.sudo_password.get_secret_value() == "open sesame"
    assert "sesame" not in repr(carried)


def test_a_wrong_sudo_password_is_tried_once(sudo_rig, monkeypatch):
    monkeypatch.setenv("WATTRIG_SUDO_PASSWORD", "wrong")
    with pytest.raises(WattrigError, match="refused the password"):
        with_sudo_password(sudo_rig)


def test_the_sudo_password_goes_through_ssh_but_never_to_a_changed_key(sudo_rig, monkeypatch):
    monkeypatch.setenv("WATTRIG_SUDO_PASSWORD", "open sesame")
    folder = Path.home() / ".ssh"
    prepend(folder / "config", "IdentityAgent none\nStrictHostKeyChecking no\nLogLevel QUIET\n")
    with connect(sudo_rig) as remote:
        assert remote.call(os.getuid) == 0
        (client,) = wait_until(lambda: len(running := clients()) == 1 and running)
        assert "WATTRIG_SUDO_PASSWORD" not in client.environ()
    entry = (folder / "known_hosts").read_text().split()[0]
    (folder / "known_hosts").write_text(f"{entry} {make_key(folder / 'other')}")
    assert_reaches("guarded")
    with pytest.raises(WattrigError, match="has changed"):
        with_sudo_password(sudo_rig)
