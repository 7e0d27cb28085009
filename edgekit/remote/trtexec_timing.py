"""Runs on a board whose Python is too old for the runtime, such as the original Jetson Nano's 3.6.

It times a plain model with NVIDIA's trtexec. It is sent as a file, and imports nothing of edgekit's.
"""

import json
import re
import shutil
import subprocess
import sys
from pathlib import Path


def main() -> None:
    program = shutil.which("trtexec") or shutil.which("/usr/src/tensorrt/bin/trtexec")
    if program is None:
        sys.exit("trtexec is neither on the PATH nor in /usr/src/tensorrt/bin. Install libnvinfer-bin with apt.")
    done = subprocess.run(
        [program, *sys.argv[1:], "--exportTimes=times.json"], stdout=subprocess.PIPE, stderr=subprocess.STDOUT
    )
    said = done.stdout.decode(errors="replace")
    if done.returncode:
        errors = [line for line in said.splitlines() if "[E]" in line] or said.splitlines()[-1:]
        sys.exit("trtexec failed: " + " ".join(errors[:2]))
    version, name = re.search(r"TensorRT version: *([\d.]+)", said), Path("/sys/firmware/devicetree/base/model")
    board = name.read_text().strip("\0\n ") if name.exists() else None
    times = [[each["latencyMs"], each["computeMs"]] for each in json.loads(Path("times.json").read_text())]
    print(json.dumps({"version": version and version.group(1), "board": board, "times": times}))


if __name__ == "__main__":
    main()
