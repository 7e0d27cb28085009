"""The remote path, against a real sshd on loopback."""

import getpass
import json
import os
import shutil
import socket
import subprocess
import sys
import time
from dataclasses import dataclass
from pathlib import Path
from urllib.parse import quote

import pytest
from samples import command

import edgekit
from edgekit.remote import device
from edgekit.remote.connection import Address
from edgekit.runtime.storage.documents import sha256

SSHD = shutil.which("sshd", path="/usr/sbin:/usr/local/sbin")
PYTHON38 = Path(__file__).parents[2] / ".venv/py38/bin/python"
PYTHON = PYTHON38 if PYTHON38.exists() else Path(sys.executable)


@dataclass
class Server:
    folder: Path
    port: int

    def url(self, python=PYTHON, host="board"):
        return f"ssh://{getpass.getuser()}@{host}:{self.port}?python={quote(str(python))}"

    def python_with(self, name, code):
        """A Python that runs `code` before each call of the runtime."""
        site = self.folder / name
        site.mkdir()
        (site / "sitecustomize.py").write_text(f"import os, sys, time\nif len(sys.argv) > 2:\n    {code}\n")
        (site / "python").write_text(f'#!/bin/sh\nPYTHONPATH="$(dirname "$0")" exec {sys.executable} "$@"\n')
        (site / "python").chmod(0o755)
        return site / "python"

    def is_clean(self):
        return eventually(lambda: not list((self.folder / "tmp").glob("edgekit-*")))


def eventually(condition):
    return any(condition() or time.sleep(0.05) for _ in range(200))


@pytest.fixture(scope="module")
def server(tmp_path_factory):
    if SSHD is None:
        pytest.skip("needs OpenSSH's sshd")
    folder = tmp_path_factory.mktemp("ssh")
    (folder / "tmp").mkdir()
    for key in ("host", "user"):
        subprocess.run(["ssh-keygen", "-q", "-t", "ed25519", "-N", "", "-f", folder / key], check=True)
    with socket.create_server(("127.0.0.1", 0)) as free:
        port = free.getsockname()[1]
    (folder / "sshd_config").write_text(
        f"ListenAddress 127.0.0.1:{port}\nHostKey {folder}/host\nAuthorizedKeysFile {folder}/user.pub\n"
        f"PidFile {folder}/pid\nStrictModes no\nPasswordAuthentication no\nKbdInteractiveAuthentication no\n"
        f"SetEnv TMPDIR={folder}/tmp EDGEKIT_CACHE={folder}/cache\n"
        'ForceCommand echo a greeting from a login script; eval "$SSH_ORIGINAL_COMMAND"\n'
    )
    (folder / "known_hosts").write_text(f"[127.0.0.1]:{port} {(folder / 'host.pub').read_text()}")
    (folder / "config").write_text(
        f"Host stranger\n  UserKnownHostsFile /dev/null\nHost *\n  HostName 127.0.0.1\n  IdentityFile {folder}/user\n"
        f"  UserKnownHostsFile {folder}/known_hosts\n  StrictHostKeyChecking yes\n"
        "  BatchMode yes\n  IdentityAgent none\n"
    )
    # ssh finds its config through the password database, so a wrapper stands in for ~/.ssh/config.
    (folder / "ssh").write_text(
        f'#!/bin/sh\necho $$ > {folder}/client\nexec {shutil.which("ssh")} -F {folder}/config "$@"\n'
    )
    (folder / "ssh").chmod(0o755)
    if os.geteuid() == 0:
        Path("/run/sshd").mkdir(exist_ok=True)
    with subprocess.Popen([SSHD, "-D", "-f", folder / "sshd_config"]) as sshd, pytest.MonkeyPatch.context() as patch:
        patch.setenv("PATH", f"{folder}{os.pathsep}{os.environ['PATH']}")
        try:
            assert eventually((folder / "pid").exists)
            yield Server(folder, port)
        finally:
            sshd.terminate()


def test_bench_and_verify_run_there_and_odd_paths_stay_data(server, bundle, photos, tmp_path):
    odd = shutil.copytree(bundle, tmp_path / 'it\'s a $(touch x); `b` "é"')
    python = server.python_with("a b;$HOME'", "pass")
    timed = command("bench", odd, bundle, "--device", server.url(python), "--seconds", 0.05, "--json")
    assert [json.loads(line)["bundle"] for line in timed.stdout.splitlines()] == [str(odd), str(bundle)]
    result = edgekit.verify(odd, data=photos / "test", device=server.url())
    assert result.passed and result.checks[-1].name == "21 photos: share of clear labels changed"
    assert server.is_clean()


def test_the_bundles_own_code_never_runs(server, bundle_copy):
    (bundle_copy / "runtime.pyz").write_text("raise SystemExit(9)")
    manifest = json.loads((bundle_copy / "manifest.json").read_text())
    manifest["files"]["runtime.pyz"] = sha256(bundle_copy / "runtime.pyz")
    (bundle_copy / "manifest.json").write_text(json.dumps(manifest))
    assert edgekit.verify(bundle_copy, device=server.url()).passed


@pytest.mark.parametrize(("int8_ms", "shipped"), [(0.5, "int8"), (0.99, "fp16")])
def test_the_devices_timings_choose_between_fp16_and_int8(server, run, tmp_path, monkeypatch, int8_ms, shipped):
    race = device.Device.race

    def scripted(self, models, size):
        return [timing | {"p50_ms": ms} for timing, ms in zip(race(self, models, size), (1, int8_ms), strict=True)]

    monkeypatch.setattr(device.Device, "race", scripted)
    monkeypatch.setattr(device, "_RACE_SECONDS", 0.05)
    (tmp_path / "p.yaml").write_text("prefer: [fp16, fp32]\n")
    result = edgekit.export(run, target="onnx", profile=tmp_path / "p.yaml", out=tmp_path / "b", device=server.url())
    assert [candidate.p50_ms for candidate in result.candidates] == [None, 1, int8_ms]
    assert result.precision == shipped and result.verified_with.startswith("ONNX Runtime")
    assert "board" not in (tmp_path / "b/manifest.json").read_text()


def test_a_stand_in_never_answers_for_tensorrt_there(server, run, tmp_path):
    python = server.python_with("no-tensorrt", "sys.modules['tensorrt'] = None")
    with pytest.raises(edgekit.EdgekitError, match=r"On board: TensorRT does not load.*python3-libnvinfer"):
        edgekit.export(run, target="trt", out=tmp_path / "bundle", device=server.url(python))
    assert not (tmp_path / "bundle").exists()


TRTEXEC = """#!/bin/sh
case "$*" in *--shapes=pixels:1x3x32x32*--fp16*--exportTimes=times.json) ;; *) exit 1;; esac
echo '[I] TensorRT version: 8.2.1'
echo '[{"computeMs": 2, "latencyMs": 3}, {"computeMs": 2, "latencyMs": 5}]' > times.json
"""


def test_a_board_with_an_old_python_is_timed_through_trtexec(server, run, tmp_path):
    """The program is a script that answers in trtexec's format. The Python is a real 3.6, where there is one."""
    folder, real = server.folder / "nano", sorted(Path.home().glob(".pyenv/versions/3.6*/bin/python"))
    folder.mkdir()
    (folder / "sitecustomize.py").write_text("" if real else "import sys; sys.version_info = (3, 6)")
    launch = f'#!/bin/sh\nPATH={folder}:$PATH PYTHONPATH={folder} exec {real[0] if real else sys.executable} "$@"'
    for name, script in {"trtexec": TRTEXEC, "python": launch}.items():
        (folder / name).write_text(script)
        (folder / name).chmod(0o755)
    bundle, nano = edgekit.export(run, target="trt", plain=True, out=tmp_path).bundle, server.url(folder / "python")
    (result,) = edgekit.bench(bundle, device=nano)
    assert (result.engine, result.p50_ms, result.compute_p50_ms) == ("TensorRT 8.2.1 through trtexec", 4, 2)
    with pytest.raises(edgekit.EdgekitError, match=r"Python 3\.6, and needs 3\.8"):
        edgekit.verify(bundle, device=nano)


# Ends the ssh client, whose number the wrapper notes, as a lost network does.
DROP = "os.kill(int(open(os.environ['TMPDIR'] + '/../client').read()), 15); time.sleep(60)"


@pytest.mark.parametrize(
    ("name", "code", "message"),
    [
        ("missing", "sys.modules['onnxruntime'] = None", "On board: onnxruntime is not installed.*pip install"),
        ("crash", "os.kill(os.getpid(), 9)", "On board: .* status -9. It may have run out of memory"),
        ("hang", "time.sleep(60)", "board gave no answer in 2 s"),
        ("drop", DROP, "connection to board was lost"),
    ],
)
def test_trouble_ends_in_a_message_and_leaves_nothing(server, bundle, monkeypatch, name, code, message):
    monkeypatch.setattr(device, "_PATIENCE_SECONDS", 2 if name == "hang" else 30)
    with pytest.raises(edgekit.EdgekitError, match=message):
        edgekit.verify(bundle, device=server.url(server.python_with(name, code)))
    assert server.is_clean()


def test_host_keys_are_checked_and_a_missing_python_is_named(server, bundle):
    with pytest.raises(edgekit.EdgekitError, match=r"Cannot connect to stranger.*Host key verification failed"):
        edgekit.verify(bundle, device=server.url(host="stranger"))
    with pytest.raises(edgekit.EdgekitError, match="no such Python"):
        edgekit.verify(bundle, device=server.url("/absent/python"))


def test_addresses():
    assert Address.parse("SSH://me@Jetson.local:2222/") == Address("Jetson.local", "me", 2222)
    assert Address.parse("ssh://[::1]?python=~/my%20env/bin/python") == Address("::1", python="my env/bin/python")


@pytest.mark.parametrize(
    "text",
    ["host", "ssh://", "ssh://-oProxyCommand=x", "ssh://-l@h", "ssh://a;b", "ssh://`a`@h", "ssh://h:0", "ssh://a b"],
)
def test_an_odd_address_never_reaches_ssh(text):
    with pytest.raises(edgekit.EdgekitError, match="--device takes"):
        Address.parse(text)
