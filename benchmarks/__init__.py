"""Measurements behind docs/benchmarks.md. Run `python -m benchmarks --help` in a checkout."""

import edgekit  # noqa: F401  Turns telemetry off before a peer imports an engine.
