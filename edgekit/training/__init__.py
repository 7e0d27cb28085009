"""The training loop, teachers, checkpoints and runs."""
