"""One of several processes: runs a plan of jobs, and notes which photos it decoded, taught and trained on."""

import json
import os
import sys
from contextlib import suppress
from pathlib import Path

from torch import distributed

import edgekit
from edgekit.data import pixels
from edgekit.training import student, tokens
from edgekit.training.checkpoints import Checkpoint

plan, rank = json.loads(sys.argv[1]), os.environ["RANK"]
seen = {"decoded": [], "taught": [], "trained": []}


def noting(owner, name, key, position):
    real = getattr(owner, name)

    def noted(*arguments):
        if job.get("noted"):
            seen[key] += [item if isinstance(item, str) else int(item.sum()) for item in arguments[position]]
        return real(*arguments)

    setattr(owner, name, noted)


def save_then_stop(self, model, optimizer, history, save=Checkpoint.save):
    save(self, model, optimizer, history)
    if self.job and len(history.epochs) == job.get("stop_after"):
        raise KeyboardInterrupt


noting(pixels, "prepare_many", "decoded", 0)
noting(tokens, "whole_photos", "taught", 3)
noting(student.StudentTraining, "_losses", "trained", 1)
Checkpoint.save = save_then_stop
distributed.init_process_group("gloo")
for job in plan:
    # As on two machines, with no disk in common.
    folder = Path(job["folder"], rank)
    folder.mkdir(parents=True, exist_ok=True)
    os.chdir(folder)
    os.environ["EDGEKIT_CACHE"] = "cache"
    with suppress(KeyboardInterrupt):
        edgekit.distill(out="run", **job["options"])
Path(plan[0]["folder"], f"seen{rank}.json").write_text(json.dumps(seen))
