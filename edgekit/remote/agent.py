"""Runs on the device, from stdin: stores files and runs Python in a folder that goes when the connection does.

It is sent as text, imports nothing of edgekit's, and must parse on any Python 3.
"""

import json
import os
import select
import signal
import subprocess
import sys
import tempfile
from pathlib import Path

# A login script may print things too.
REPLY = "edgekit-reply:"


def reply(**fields: object) -> None:
    print("\n" + REPLY + json.dumps(fields), flush=True)


def run(arguments: "list[str]", folder: str) -> None:
    with tempfile.TemporaryFile() as out, tempfile.TemporaryFile() as err:
        command = [sys.executable, *arguments]
        child = subprocess.Popen(
            command, cwd=folder, stdin=subprocess.DEVNULL, stdout=out, stderr=err, start_new_session=True
        )
        try:
            while child.poll() is None:
                if select.select([sys.stdin], [], [], 0.05)[0]:  # nothing can arrive now but the connection's end
                    sys.exit()
        finally:
            if child.poll() is None:
                os.killpg(child.pid, signal.SIGKILL)
        out.seek(0)
        err.seek(0)
        stdout, stderr = (file.read().decode(errors="replace") for file in (out, err))
        reply(status=child.returncode, stdout=stdout, stderr=stderr[-4000:])


def serve() -> None:
    for number in (signal.SIGHUP, signal.SIGTERM):
        signal.signal(number, lambda *_: sys.exit())
    with tempfile.TemporaryDirectory(prefix="edgekit-") as folder:
        reply(python=sys.version_info[:2])
        for line in sys.stdin.buffer:
            request = json.loads(line.decode())
            if "run" in request:
                run(request["run"], folder)
            else:
                path = Path(folder, request["put"])
                path.parent.mkdir(parents=True, exist_ok=True)
                path.write_bytes(sys.stdin.buffer.read(request["size"]))
                reply()


if __name__ == "__main__":
    serve()
