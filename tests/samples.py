"""Small photo folders and models. No test downloads anything."""

import os
import subprocess
import sys
from types import SimpleNamespace

import numpy as np
from PIL import Image, ImageColor, ImageDraw

import edgekit
from edgekit.data.loading import DataRequest, survey_classes
from edgekit.methods.batch import Targets
from edgekit.runtime.inputs.photos import Preprocessing
from edgekit.settings.recipe import load_recipe

COLOURS = {"blue": (40, 60, 220), "green": (40, 190, 60), "red": (220, 40, 40)}
TINY_TEACHER = {"teacher.model": "test_vit", "teacher.weights": "random", "teacher.size": 64}
TINY = TINY_TEACHER | {
    "student.model": "test_resnet",
    "student.weights": "random",
    "student.size": 32,
    # Enough steps, on batches that suit batch norm, to leave every photo a wide margin on any CPU.
    "train.epochs": 14,
    "train.lr": 0.004,
    "train.batch_size": 16,
    "train.precision": "fp32",
    "train.start_size": 1,
    "augment.cutmix": 0,
    "train.device": "cpu",
    "report": False,
}
QUICK = TINY | {"train.epochs": 3, "train.batch_size": 8}

# Twelve classes, for the few-shot methods.
HUES = {f"hue{degrees:03}": ImageColor.getrgb(f"hsv({degrees},85%,90%)") for degrees in range(0, 360, 30)}
TINY_EPISODES = {
    "student.size": 48,
    "train.epochs": 2,
    "train.batch_size": 8,
    "train.device": "cpu",
    "report": False,
    "episodes.way": 3,
    "episodes.shot": 2,
    "episodes.queries": 2,
    "episodes.per_epoch": 6,
    "episodes.val_count": 5,
}


def write_photos(folder, count, seed=0, colours=COLOURS):
    """A folder for each class, with discs of that class's colour on noise."""
    random = np.random.default_rng(seed)
    for name, colour in colours.items():
        (folder / name).mkdir(parents=True, exist_ok=True)
        for index in range(count):
            image = Image.fromarray(random.integers(90, 160, (80, 100, 3), np.uint8))
            x, y = random.integers(35, 65), random.integers(30, 50)
            ImageDraw.Draw(image).ellipse((x - 28, y - 28, x + 28, y + 28), colour)
            image.save(folder / name / f"{index}.jpg")
    return folder


def load(root, **changes):
    settings = load_recipe(overrides={"data": {"val_fraction": 0.2, **changes}}).data
    return survey_classes(DataRequest(root, Preprocessing(32, margin=0.05), settings, 0, 40)).data


def distill_with_cache(photos, folder):
    os.environ["EDGEKIT_CACHE"] = str(folder / "cache")
    edgekit.distill(photos, out=folder / "run", overrides=QUICK)


def command(*arguments, cwd=None):
    return subprocess.run(
        [sys.executable, "-m", "edgekit", *map(str, arguments)], capture_output=True, text=True, cwd=cwd, check=False
    )


def loss_of(loss, student, teacher, labels=None, **settings):
    """One of edgekit's losses, on bare logits."""
    target = Targets(labels, None, teacher)
    return loss(
        SimpleNamespace(logits=student),
        target,
        SimpleNamespace(**{"temperature": 1, "sad_distance": "squared"} | settings),
    )


def write_frames(folder, counts, seed=0):
    """Wide frames of one scene. A defect is a dark bar at the far left or right, where a centre crop would lose it."""
    random, ramp = np.random.default_rng(seed), np.linspace(60, 220, 288)[None, :, None] * np.ones((96, 1, 3))
    for name, count in counts.items():
        (folder / name).mkdir(parents=True)
        for index in range(count):
            pixels = ramp + random.normal(0, 4, ramp.shape)
            if name == "defect":
                left, top = (2, 262)[index % 2], random.integers(0, 30)
                pixels[top : top + 60, left : left + 24] = (200, 0, 0)
            Image.fromarray(pixels.clip(0, 255).astype(np.uint8)).save(folder / name / f"{index}.png")
    return folder


def write_mosaics(folder, count, seed=0):
    """Photos with none to three coloured squares. Returns each file's name with its colours."""
    random, rows = np.random.default_rng(seed), {}
    folder.mkdir(parents=True, exist_ok=True)
    for index in range(count):
        image, names = Image.fromarray(random.integers(90, 160, (64, 64, 3), np.uint8)), []
        for name, corner in zip(COLOURS, random.permutation(4).tolist(), strict=False):
            if random.random() < 0.5:
                left, top = 32 * (corner % 2), 32 * (corner // 2)
                ImageDraw.Draw(image).rectangle((left, top, left + 31, top + 31), COLOURS[name])
                names.append(name)
        image.save(folder / f"{seed}-{index}.png")
        rows[f"{seed}-{index}.png"] = names
    return rows
