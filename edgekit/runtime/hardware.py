"""What processor this is."""

from __future__ import annotations

import platform
import re
from pathlib import Path

_CPU_INFO = Path("/proc/cpuinfo")


def _cpu_field(name: str) -> str:
    found = re.search(rf"^{name}\s*:\s*(.*)$", _CPU_INFO.read_text(), re.M) if _CPU_INFO.exists() else None
    return found.group(1) if found else ""


def processor_name() -> str:
    return _cpu_field("model name") or platform.processor() or platform.machine()


def has_native_bf16() -> bool:
    return bool({"avx512_bf16", "amx_bf16"} & set(_cpu_field("flags").split()))


def hardware_kind() -> str:
    """The word that calibration profiles use for this machine's kind of CPU."""
    if platform.machine().lower() in ("x86_64", "amd64"):
        return "x86-vnni" if {"avx512_vnni", "avx_vnni"} & set(_cpu_field("flags").split()) else "x86"
    return "arm" if platform.machine().lower() in ("aarch64", "arm64") else platform.machine()
