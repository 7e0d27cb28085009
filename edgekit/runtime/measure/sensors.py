"""What a Linux board says of itself. Everything here only reads."""

from __future__ import annotations

import os
import re
import subprocess
from pathlib import Path

# The rails that add up to each family's total. Its other rails are parts of these.
_TOTALS = (
    ("VDD_GPU", "VDD_CPU_SOC_MSS", "VIN_SYS_5V0"),  # AGX Thor
    ("VDD_IN",),  # Xavier NX, Orin NX, Orin Nano
    ("VDD_GPU_SOC", "VDD_CPU_CV", "VIN_SYS_5V0"),  # AGX Orin
    ("GPU", "CPU", "SOC", "CV", "VDDRQ", "SYS5V"),  # AGX Xavier
)
# The start of a Jetson Linux release: the JetPack that ships it.
_JETPACKS = {
    "35.2.": "5.1",
    "35.3.": "5.1.1",
    "35.4.": "5.1.2",
    "35.5.": "5.1.3",
    "35.6.0": "5.1.4",
    "35.": "5",
    "36.3.": "6.0",
    "36.4.0": "6.1",
    "36.4.3": "6.2",
    "36.4.4": "6.2.1",
    "36.": "6",
    "38.": "7",
    "39.": "7.2",
}
_SENSOR_OFF = -256_000


class Board:
    """Each figure is None where the machine does not give it."""

    def __init__(self, root: Path = Path("/")) -> None:
        self._root = root
        self.name = _read(root / "sys/firmware/devicetree/base/model") or None
        release = re.match(r"# R(\d+) .*?REVISION: ([\d.]+)", _read(root / "etc/nv_tegra_release"))
        self.jetson_linux = ".".join(release.groups()) if release else None
        self.jetpack = next((v for start, v in _JETPACKS.items() if (self.jetson_linux or "").startswith(start)), None)
        labels = {_read(path): path for path in root.glob("sys/bus/i2c/drivers/ina3221/*/hwmon/hwmon*/in*_label")}
        self._rails = next(([labels[name] for name in total] for total in _TOTALS if labels.keys() >= set(total)), [])

    def power_mode(self) -> str | None:
        if self.jetson_linux is None:
            return None
        # By its path, as a command that ssh runs may not have /usr/sbin on its PATH.
        command = [str(self._root / "usr/sbin/nvpmodel"), "-q"]
        try:
            answer = subprocess.run(command, capture_output=True, text=True, timeout=10, check=False).stdout
        except (OSError, subprocess.TimeoutExpired):
            return None
        found = re.search(r"NV Power Mode: *(.+)", answer)
        return found.group(1).strip() if found else None

    def watts(self) -> float | None:
        total = 0
        for label in self._rails:
            channel = label.name[len("in") : -len("_label")]
            millivolts, milliamps = (_number(label.with_name(f"{kind}{channel}_input")) for kind in ("in", "curr"))
            if millivolts is None or milliamps is None:
                return None
            total += millivolts * milliamps
        return total / 1e6 if self._rails else None

    def celsius(self) -> float | None:
        """The hottest zone."""
        readings = [
            _number(zone / "temp")
            for zone in self._root.glob("sys/class/thermal/thermal_zone*")
            if _read(zone / "type") != "PMIC-Die"  # it reports a constant
        ]
        return max((value / 1000 for value in readings if value is not None and value > _SENSOR_OFF), default=None)


def _read(path: Path) -> str:
    try:
        with path.open("rb", buffering=0) as file:
            # A zone that is powered down answers EAGAIN, which only this call raises.
            return os.read(file.fileno(), 4096).decode(errors="replace").strip("\0\n ")
    except OSError:
        return ""


def _number(path: Path) -> int | None:
    text = _read(path)
    return int(text) if re.fullmatch(r"-?\d+", text) else None
