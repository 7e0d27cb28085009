"""OpenVINO's own format."""
