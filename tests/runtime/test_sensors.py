from functools import partial

import pytest

import edgekit
from edgekit.runtime.cli import text
from edgekit.runtime.measure import benchmark, timing
from edgekit.runtime.measure.sensors import Board

SHUNTS = {7: ("sum of shunt voltages", 4000, None)}
# Each monitor's channels: label, millivolts, milliamps.
FAMILIES = {
    "Orin Nano": ([{1: ("VDD_IN", 5000, 1400), 2: ("VDD_CPU_GPU_CV", 5000, 400), 3: ("VDD_SOC", 5000, 300)}], 7),
    "Xavier NX": ([{1: ("VDD_IN", 5040, 1000), 2: ("VDD_CPU_GPU_CV", 5040, 200), 3: ("VDD_SOC", 5040, 200)}], 5.04),
    "AGX Xavier": (
        [
            {1: ("GPU", 19000, 200), 2: ("CPU", 19000, 100), 3: ("SOC", 19000, 100)},
            {1: ("CV", 19000, 0), 2: ("VDDRQ", 19000, 100), 3: ("SYS5V", 5000, 500)},
        ],
        12,
    ),
    "AGX Orin": (
        [
            {1: ("VDD_GPU_SOC", 20000, 500), 2: ("VDD_CPU_CV", 20000, 100), 3: ("VIN_SYS_5V0", 5000, 1000)},
            {1: ("NC", 0, 0), 2: ("VDDQ_VDD2_1V8AO", 5000, 200), 3: ("NC", 0, 0)},
        ],
        17,
    ),
    "AGX Thor": (
        [{1: ("VDD_GPU", 20000, 1000), 2: ("VDD_CPU_SOC_MSS", 20000, 500), 3: ("VIN_SYS_5V0", 5000, 1000)}],
        35,
    ),
    "of unknown rails": ([{1: ("VDD_GPU", 12000, 500)}], None),
}


def jetson(root, family):
    files = {
        "sys/firmware/devicetree/base/model": f"NVIDIA Jetson {family}\0",
        "etc/nv_tegra_release": "# R36 (release), REVISION: 4.3, GCID: 1, BOARD: generic\n# KERNEL_VARIANT: oot\n",
        "usr/sbin/nvpmodel": '#!/bin/sh\n[ "$*" = -q ] && printf "NV Power Mode: MODE_15W\\n2\\n"\n',
    }
    zones = [
        ("cpu-thermal", 48500),
        ("gpu-thermal", 51250),
        ("cv0-thermal", -256000),
        ("PMIC-Die", 100000),
        ("cv1", ""),
    ]
    for index, (kind, value) in enumerate(zones):
        files |= {f"sys/class/thermal/thermal_zone{index}/{n}": f"{v}\n" for n, v in (("type", kind), ("temp", value))}
    for index, channels in enumerate(FAMILIES[family][0]):
        for channel, values in (channels | SHUNTS).items():
            for name, value in zip(("in{}_label", "in{}_input", "curr{}_input"), values, strict=True):
                if value is not None:
                    files[f"sys/bus/i2c/drivers/ina3221/1-004{index}/hwmon/hwmon{index}/{name.format(channel)}"] = (
                        f"{value}\n"
                    )
    for name, content in files.items():
        (root / name).parent.mkdir(parents=True, exist_ok=True)
        (root / name).write_text(content)
    (root / "usr/sbin/nvpmodel").chmod(0o755)
    return root


@pytest.mark.parametrize("family", FAMILIES)
def test_each_family_adds_up_its_own_rails(tmp_path, family):
    board = Board(jetson(tmp_path, family))
    assert (board.watts(), board.celsius()) == (FAMILIES[family][1], 51.25)
    assert (board.name, board.jetpack, board.power_mode()) == (f"NVIDIA Jetson {family}", "6.2", "MODE_15W")


def test_an_unreadable_rail_gives_no_total(tmp_path):
    board = Board(jetson(tmp_path, "AGX Orin"))
    next(tmp_path.rglob("hwmon0/curr2_input")).unlink()
    assert board.watts() is None


def test_a_machine_without_sensors(tmp_path):
    board = Board(tmp_path)
    assert [board.name, board.jetpack, board.power_mode(), board.watts(), board.celsius()] == [None] * 5


def test_bench_records_the_board_and_shows_throttling(bundle, tmp_path, monkeypatch):
    monkeypatch.setattr(benchmark, "Board", partial(Board, jetson(tmp_path, "Orin Nano")))
    monkeypatch.setattr(benchmark, "take_turns", lambda *_: ((0, [ms]) for ms in (2, 2, 3, 4, 4)))
    (result,) = edgekit.bench(bundle, batch=2, seconds=0.05)
    assert (result.watts, result.millijoules_per_photo, result.slowdown) == (7, 7 * 3 / 2, 2)
    assert "Orin Nano, JetPack 6.2, Jetson Linux 36.4.3, power mode MODE_15W" in text.bench([result])


def test_calls_take_turns_of_at_most_a_second(monkeypatch):
    clock = iter(range(10**6))
    monkeypatch.setattr(timing, "perf_counter", lambda: next(clock) / 4)
    assert [position for position, _ in timing.take_turns([int, int], seconds=30)] == [0, 1] * 30
