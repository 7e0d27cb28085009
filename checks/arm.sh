#!/usr/bin/env bash
# Runs an onnx or litert bundle on ARM's real kernels under qemu-user, and compares the answers with this machine's.
# Usage: arm.sh BUNDLE PHOTOS [CPU]
set -euo pipefail
bundle=$(realpath "$1") photos=$(realpath "$2") cpu=${3:-cortex-a76}
cd "$(dirname "$0")/.."
root=$PWD/.venv/arm64
bash checks/debian13.sh .venv/qemu amd64 qemu-user
bash checks/debian13.sh "$root" arm64 python3-minimal libpython3.13-stdlib libstdc++6
[ -d "$root/site" ] || .venv/bin/pip install -q --target "$root/site" --python-version 3.13 --only-binary :all: \
    --platform manylinux_2_28_aarch64 --platform manylinux_2_27_aarch64 --platform manylinux2014_aarch64 \
    numpy pillow onnxruntime ai-edge-litert
on_arm() {
    PYTHONPATH=$root/site .venv/qemu/usr/bin/qemu-aarch64 -cpu "$cpu" -L "$root" "$root/usr/bin/python3.13" "$bundle/runtime.pyz" "$@"
}
on_arm verify
on_arm predict "$photos" --json --threads 1 | .venv/bin/python -c '
import json, sys, edgekit
there, here = list(map(json.loads, sys.stdin)), edgekit.predict(*sys.argv[1:])
pairs = [(a["confidence"], b.confidence) for a, b in zip(there, here, strict=True) if a["label"] == b.label]
print(f"{len(pairs)} of {len(here)} labels agree, and their confidences within {max(abs(a - b) for a, b in pairs):.3f}.")
' "$bundle" "$photos"
