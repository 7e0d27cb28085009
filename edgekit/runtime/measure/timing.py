"""Timing calls side by side."""

from __future__ import annotations

import math
from functools import partial
from time import perf_counter
from typing import Callable, Iterator, Sequence

import numpy as np

from edgekit.runtime.arrays import Pixels
from edgekit.runtime.engines.base import Runner

_WARM_UP_CALLS = 5
_FEWEST_TURNS = 5
_LONGEST_TURN_SECONDS = 1.0


def take_turns(calls: Sequence[Callable[[], object]], seconds: float) -> Iterator[tuple[int, list[float]]]:
    """Each turn's call, by position, and its milliseconds. Taking turns lets noise and heat hit all calls alike."""
    for call in calls:
        for _ in range(_WARM_UP_CALLS):
            call()
    turns = max(math.ceil(seconds / _LONGEST_TURN_SECONDS), _FEWEST_TURNS)
    for _ in range(turns):
        for position, call in enumerate(calls):
            samples: list[float] = []
            now = perf_counter()
            end = now + seconds / turns
            while not samples or now < end:
                call()
                start, now = now, perf_counter()
                samples.append((now - start) * 1e3)
            yield position, samples


def median_ms(calls: Sequence[Callable[[], object]], seconds: float) -> list[float]:
    times: list[list[float]] = [[] for _ in calls]
    for position, samples in take_turns(calls, seconds):
        times[position] += samples
    return [round(float(np.median(samples)), 4) for samples in times]


def race(runners: Sequence[Runner], pixels: Pixels, seconds: float) -> list[float]:
    return median_ms([partial(runner.execute, pixels) for runner in runners], seconds)
