"""Metrics, intervals, calibration and the open-set fit."""
