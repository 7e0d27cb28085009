"""One ssh connection to the agent, through the system's client, so the user's config and host keys apply."""

import json
import re
import shlex
import shutil
import subprocess
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from pathlib import Path
from tempfile import TemporaryFile
from threading import Event, Timer
from typing import IO, Any, cast
from urllib.parse import unquote

from edgekit.remote import agent
from edgekit.runtime.errors import EdgekitError

# No name may start with a dash or hold shell syntax: ssh hands both names to a ProxyCommand's shell.
_ADDRESS = re.compile(
    r"ssh://(?:(?P<user>\w[\w.@+-]*)@)?(?:(?P<host>\w[\w.+-]*)|\[(?P<ipv6>[\da-f:.]+(?:%[\w.-]+)?)\])"
    r"(?::(?P<port>\d{1,5}))?/?(?:\?python=(?P<python>.+))?",
    re.IGNORECASE,
)
_OPTIONS = ("ConnectTimeout=20", "ServerAliveInterval=10", "ServerAliveCountMax=3")
_LOGIN_SECONDS = 120  # leaves time to type a password
_CLOSING_SECONDS = 10
_SSH_FAILED, _NO_SUCH_COMMAND = 255, 127


@dataclass(frozen=True)
class Address:
    host: str
    user: str | None = None
    port: int | None = None
    python: str = "python3"

    @classmethod
    def parse(cls, text: str) -> "Address":
        found = _ADDRESS.fullmatch(text.strip())
        if not found or not 0 < int(found["port"] or 22) < 65536:
            raise EdgekitError(
                f"--device takes ssh://[USER@]HOST[:PORT][?python=PATH], not {text!r}. "
                "For a name with other characters, give it an alias in your ssh config."
            )
        python = unquote(found["python"] or cls.python).removeprefix("~/")  # ssh starts in the home folder
        return cls(found["host"] or found["ipv6"], found["user"], int(found["port"] or 0) or None, python)

    def command(self, *remote: str) -> list[str]:
        options = [
            *_OPTIONS,
            *([f"User={self.user}"] if self.user else []),
            *([f"Port={self.port}"] if self.port else []),
        ]
        return ["ssh", "-T", *(f"-o{option}" for option in options), "--", self.host, shlex.join(remote)]


class Connection:
    def __init__(self, host: str, ssh: "subprocess.Popen[bytes]", complaints: IO[bytes]) -> None:
        self.host, self._ssh, self._complaints = host, ssh, complaints
        self.connected, self.python = False, (0, 0)

    def ask(self, request: dict[str, Any], seconds: float, payload: bytes = b"") -> dict[str, Any]:
        return self.exchange(f"{json.dumps(request)}\n".encode() + payload, seconds)

    def exchange(self, message: bytes, seconds: float) -> dict[str, Any]:
        expired = Event()

        def give_up() -> None:
            expired.set()
            self._ssh.kill()

        watchdog = Timer(seconds, give_up)
        watchdog.start()
        try:
            with suppress(OSError):  # a closed pipe: the reason is in what ssh wrote
                sink = cast(IO[bytes], self._ssh.stdin)
                sink.write(message)
                sink.flush()
            for line in cast(IO[bytes], self._ssh.stdout):
                if line.startswith(agent.REPLY.encode()) and line.endswith(b"\n"):
                    self.connected = True
                    return dict(json.loads(line[len(agent.REPLY) :]))
            self._ssh.wait()
        finally:
            watchdog.cancel()
        if expired.is_set():
            raise EdgekitError(f"{self.host} gave no answer in {seconds:.0f} s, and seems to hang. Check the device.")
        raise self._failure()

    def _failure(self) -> EdgekitError:
        self._complaints.seek(0)
        said = " ".join(self._complaints.read().decode(errors="replace").strip().splitlines()[-2:]).rstrip(".")
        if self._ssh.returncode == _NO_SUCH_COMMAND:
            return EdgekitError(
                f"{self.host} has no such Python ({said}). Install it, or add ?python=PATH to --device."
            )
        if not self.connected:
            return EdgekitError(f"Cannot connect to {self.host}: {said}. Check that plain `ssh` reaches it.")
        if self._ssh.returncode == _SSH_FAILED:
            return EdgekitError(f"The connection to {self.host} was lost ({said or 'ssh ended'}). Try again.")
        return EdgekitError(f"edgekit stopped on {self.host} ({said or 'it was killed'}). Check its disk and memory.")


@contextmanager
def connect(address: Address) -> Iterator[Connection]:
    if shutil.which("ssh") is None:
        raise EdgekitError("--device needs the ssh command. Install OpenSSH's client.")
    source = Path(agent.__file__).read_bytes()
    command = address.command(address.python, "-c", f"import sys; exec(sys.stdin.buffer.read({len(source)}))")
    with TemporaryFile() as complaints:
        ssh = subprocess.Popen(command, stdin=subprocess.PIPE, stdout=subprocess.PIPE, stderr=complaints)
        try:
            connection = Connection(address.host, ssh, complaints)
            major, minor = connection.exchange(source, _LOGIN_SECONDS)["python"]
            connection.python = major, minor
            yield connection
        finally:
            with suppress(OSError, subprocess.TimeoutExpired):
                ssh.communicate(timeout=_CLOSING_SECONDS)  # closes stdin, at which the agent cleans up
            ssh.kill()
            ssh.wait()
