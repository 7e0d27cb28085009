"""From a data folder to `TrainingData`. `check` and `distill` share all of it, so they fail alike."""

from dataclasses import dataclass, field, replace
from pathlib import Path

import numpy as np

from edgekit.data.bursts import resembles_any
from edgekit.data.class_splits import training_splits
from edgekit.data.copies import Copies, find_copies
from edgekit.data.dataset import NO_LABEL, TrainingData
from edgekit.data.framing import choose_framing
from edgekit.data.grouping import named_groups
from edgekit.data.label_sets import label_matrix, rarest_classes
from edgekit.data.levels import learn_levels
from edgekit.data.pixels import decode_cached
from edgekit.data.readers.columns import column_choice
from edgekit.data.readers.layouts import find_splits, training_part, unused_files
from edgekit.data.sides import Sides
from edgekit.data.validation_split import split_off
from edgekit.runtime.arrays import Flags, Indices
from edgekit.runtime.errors import EdgekitError
from edgekit.runtime.inputs.files import expand_photos
from edgekit.runtime.inputs.labels import LabelledPhoto, folded, match_classes, refuse_several_labels, some_of
from edgekit.runtime.inputs.photos import Preprocessing
from edgekit.settings.recipe import DataSettings
from edgekit.settings.sizes import scaled

_SURVEY_SIDE = 64


@dataclass(frozen=True)
class DataRequest:
    root: Path
    preprocessing: Preprocessing
    settings: DataSettings
    seed: int
    stored_side: int | None  # None decodes only thumbnails, which is enough to check the data
    shape_step: int | None = None  # lets the input take the photos' proportions, in multiples of this
    earlier: Sides = field(default_factory=Sides)


@dataclass(frozen=True)
class Survey:
    """The data, and what only `check` needs. `copies` groups `photos`, which start with the rows of `data`."""

    data: TrainingData
    splits: dict[str, list[LabelledPhoto]]
    photos: list[tuple[str, LabelledPhoto]]  # each with its split
    copies: Copies | None
    unreadable: dict[str, str]  # in any split


def survey_classes(request: DataRequest) -> Survey:
    """For a classifier. Without a validation part, some photos of each class are set aside."""
    parts = find_splits(request.root, column_choice(request.settings))
    part = training_part(request.root, parts)
    train, classes = part.labelled.photos, _names(part.labelled.photos)
    if len(classes) < 2:
        raise EdgekitError(
            f"{part.path} has one class, '{classes[0]}'. It needs two or more. If that holds the classes, name it."
        )
    splits, remarks = {name: train for name in parts if parts[name] is part}, list(part.labelled.remarks)
    origins = [part.labelled.origin]
    if "val" in parts:
        splits["val"] = match_classes(parts["val"].labelled.photos, classes, str(part.path))
        remarks += parts["val"].labelled.remarks
        origins.append(parts["val"].labelled.origin)
    if "test" in parts:
        try:
            splits["test"] = parts["test"].labelled.photos
        except EdgekitError as error:  # a competition's test table has no labels
            remarks.append(f"The test photos are not used. {error}")
    survey = _surveyed(request, splits, [], " and ".join(dict.fromkeys(origins)), remarks)
    if not len(survey.data.val):
        survey = replace(survey, data=_split(survey, request))
    else:
        survey = replace(survey, data=_without_learned_validation(survey.data))
    return _with_val_pixels(survey, request)


def survey_class_splits(request: DataRequest) -> Survey:
    """For a few-shot model, which validates on other classes than it trains on."""
    base, val, origin = training_splits(request.root, request.settings, request.seed)
    return _with_val_pixels(_surveyed(request, {"base": base, "val": val}, _names(val), origin, []), request)


SURVEYS = {"classification": survey_classes, "fewshot": survey_class_splits}  # by the name of the task


def _surveyed(
    request: DataRequest,
    splits: dict[str, list[LabelledPhoto]],
    val_classes: list[str],
    origin: str,
    remarks: list[str],
) -> Survey:
    """The first of `splits` trains."""
    train, val, test = next(iter(splits.values())), splits.get("val", []), splits.get("test", [])
    extra, classes = _unlabelled_photos(request.settings), _names(train)
    files = [photo.path for photo in train + val] + extra
    preprocessing = replace(request.preprocessing, levels=learn_levels(files[: len(train)]))
    needs_whole_frame = False
    if not val_classes:  # a few-shot model will meet other photos than these
        preprocessing, needs_whole_frame = choose_framing(
            train, preprocessing, may_refit=request.settings.fit == "auto", shape_step=request.shape_step
        )
    stored = replace(preprocessing, margin=0.0).with_shape(
        scaled(preprocessing.shape, request.stored_side or _SURVEY_SIDE)
    )
    decoded = decode_cached(files, stored, only_thumbnails=request.stored_side is None)
    labels, label_sets = _labels(train, val, len(extra), classes, val_classes)
    readable = np.flatnonzero([file not in decoded.unreadable for file in files])
    train_rows, val_rows, extra_rows = np.split(readable, np.searchsorted(readable, [len(train), len(train + val)]))
    expected = labels[: len(train + val) if label_sets is None else len(train)]
    for label in np.setdiff1d(expected, labels[readable if val_classes else train_rows]):
        photo = (train + val)[int((labels == label).argmax())]
        raise EdgekitError(
            f"No photo of '{photo.label}' can be read ({photo.path}: {decoded.unreadable[photo.path]}). "
            "Fix or remove the class."
        )
    if not val_classes:  # few-shot training leaves whole classes unread on purpose
        remarks += unused_files(request.root, [*files, *(photo.path for photo in test)])
    if shared := {name for photo in train for name in photo.groups} & {n for p in val + test for n in p.groups}:
        remarks.append(
            f"Your own split has {some_of(sorted(shared))} on both sides, so accuracy may come out too high."
        )
    data = TrainingData(
        root=request.root,
        classes=classes,
        val_classes=val_classes,
        files=files,
        digests=decoded.digests,
        earlier=request.earlier,
        labels=labels,
        pixels=decoded.pixels,
        thumbnails=decoded.thumbnails,
        pixels_key=decoded.key,
        preprocessing=preprocessing,
        train=train_rows,
        val=val_rows,
        unlabelled=extra_rows,
        copies=readable[:0],
        val_pixels=decoded.pixels[:0],
        unreadable=decoded.unreadable,
        origin=origin,
        remarks=list(dict.fromkeys(remarks)),
        label_sets=label_sets,
        needs_whole_frame=needs_whole_frame,
    )
    photos = [(name, photo) for name in splits if name != "test" for photo in splits[name]]
    photos += [("unlabeled", LabelledPhoto(file, "")) for file in extra]
    survey = Survey(data, splits, photos, None, decoded.unreadable)
    return _without_copies(survey, test, stored) if request.settings.find_copies else survey


def _labels(
    train: list[LabelledPhoto], val: list[LabelledPhoto], unlabelled: int, classes: list[str], val_classes: list[str]
) -> tuple[Indices, Indices | None]:
    """`labels` and `label_sets`, as `TrainingData` has them."""
    if val_classes or train[0].labels is None:
        refuse_several_labels(train + val, "a few-shot model" if val_classes else "the training part")
        labels, matrix = label_indices(train + val, classes + val_classes), None
    else:
        known = label_matrix(train + val, classes)
        labels, matrix = rarest_classes(known), np.pad(known, ((0, unlabelled), (0, 0)), constant_values=NO_LABEL)
    return np.pad(labels, (0, unlabelled), constant_values=NO_LABEL), matrix


def _unlabelled_photos(settings: DataSettings) -> list[str]:
    if not settings.unlabeled:
        return []
    if not (folder := Path(settings.unlabeled).expanduser()).is_dir():
        raise EdgekitError(f"There is no folder {settings.unlabeled}. Give --unlabeled a folder of photos.")
    return expand_photos([folder])


def _without_copies(survey: Survey, test: list[LabelledPhoto], stored: Preprocessing) -> Survey:
    """Leaves out the training photos that copy a validation or test photo of the same class."""
    data, thumbnails, unreadable = survey.data, survey.data.thumbnails, survey.unreadable
    if test:
        decoded = decode_cached([photo.path for photo in test], stored, only_thumbnails=True)
        thumbnails, unreadable = np.concatenate([thumbnails, decoded.thumbnails]), unreadable | decoded.unreadable
    photos = survey.photos + [("test", photo) for photo in test]
    readable = np.flatnonzero([photo.path not in unreadable for _, photo in photos])
    found = find_copies(thumbnails[readable], [photos[row][1].path for row in readable], stored.levels)
    copies = Copies(*(_for_all_rows(groups, readable, len(photos)) for groups in found))
    held_out = np.concatenate([data.val, np.arange(len(data.files), len(photos))])

    def leaking(groups: Indices) -> Flags:
        known = {(groups[row], folded(photos[row][1].label)) for row in held_out}
        return np.array([(groups[row], folded(photos[row][1].label)) in known for row in data.train], bool)

    leaks = leaking(copies.alike)
    for label in np.setdiff1d(data.labels[data.train], data.labels[data.train[~leaking(copies.identical)]]):
        raise EdgekitError(
            f"Every training photo of '{data.classes[label]}' is a copy of a validation or test photo. Remove those."
        )
    # A class whose photos all only look like held-out ones is more likely from a fixed camera than copied.
    leaks &= np.isin(data.labels[data.train], data.labels[data.train[~leaks]]) | leaking(copies.identical)
    left_out, remarks = data.train[leaks], data.remarks
    if len(left_out):
        example = data.files[left_out[0]]
        remarks = [*remarks, f"{len(left_out)} copies of validation or test photos do not train, such as {example}."]
    is_new = ~np.isin(copies.alike[data.unlabelled], copies.alike[np.concatenate([data.train, held_out])])
    data = replace(data, train=data.train[~leaks], copies=left_out, unlabelled=data.unlabelled[is_new], remarks=remarks)
    return Survey(data, survey.splits, photos, copies, unreadable)


def _for_all_rows(groups: Indices, rows: Indices, count: int) -> Indices:
    """The other rows each get a group of their own."""
    extended = np.arange(count) + len(groups)
    extended[rows] = groups
    return extended


def _split(survey: Survey, request: DataRequest) -> TrainingData:
    data, specimens = survey.data, named_groups([photo.groups for _, photo in survey.photos])
    train, val, remarks = split_off(data, specimens, survey.copies, request.settings.val_fraction, request.seed)
    unlabelled = data.unlabelled
    if survey.copies and len(unlabelled):
        unlabelled = np.delete(unlabelled, resembles_any(data.thumbnails[unlabelled], data.thumbnails[val]))
    return replace(
        data, train=train, val=val, unlabelled=unlabelled, remarks=data.remarks + remarks, val_was_set_aside=True
    )


def _without_learned_validation(data: TrainingData) -> TrainingData:
    learned, _ = data.earlier_sides(data.val)
    if learned.all():
        raise EdgekitError(f"The earlier run trained on all the validation photos of {data.root}. Give it others.")
    remarks = [f"The earlier run trained on {learned.sum()} validation photos, so they are left out."]
    return replace(data, val=data.val[~learned], remarks=data.remarks + remarks) if learned.any() else data


def with_preprocessing(data: TrainingData, preprocessing: Preprocessing) -> TrainingData:
    pixels = decode_cached([data.files[row] for row in data.val], preprocessing).pixels
    return replace(data, preprocessing=preprocessing, val_pixels=pixels)


def _with_val_pixels(survey: Survey, request: DataRequest) -> Survey:
    data = survey.data
    return replace(survey, data=with_preprocessing(data, data.preprocessing)) if request.stored_side else survey


def _names(photos: list[LabelledPhoto]) -> list[str]:
    return sorted({name for photo in photos for name in photo.names})


def label_indices(photos: list[LabelledPhoto], classes: list[str]) -> Indices:
    index = {name: position for position, name in enumerate(classes)}
    return np.array([index[photo.names[0]] for photo in photos], np.int64)
