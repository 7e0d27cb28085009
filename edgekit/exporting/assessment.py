"""What the chosen file does on the validation photos, once all that depends on it has been fitted."""

from dataclasses import dataclass, replace

from edgekit.data.label_sets import label_lists
from edgekit.evaluation.class_figures import ClassFigures, figures_of
from edgekit.evaluation.enrolment import fit_enrolment
from edgekit.evaluation.open_set import fit_unknown
from edgekit.evaluation.statistics import calibration_error
from edgekit.evaluation.thresholds import RecallOutcome
from edgekit.exporting.precision import Selection
from edgekit.exporting.recall import fit_recall
from edgekit.runs.reading import Run
from edgekit.runtime.arrays import Floats, Outputs
from edgekit.runtime.scoring.decision import decision_for
from edgekit.runtime.scoring.support import Scorer, Support, unit
from edgekit.runtime.scoring.unknown import UnknownRule
from edgekit.tasks.evidence import Evidence


@dataclass(frozen=True)
class Assessment:
    unknown: UnknownRule
    support: Support
    thresholds: dict[str, float]
    recalls: list[RecallOutcome]
    top1: float  # percent, with the thresholds
    ece: float
    figures: ClassFigures


def assess(
    run: Run, selection: Selection, evidence: Evidence, goals: dict[int, float], unknown_rate: float
) -> Assessment:
    labels = evidence.labels[: evidence.val_count]
    val, truth = Outputs(*(output[: len(labels)] for output in selection.outputs)), label_lists(labels)
    support = _recentred(run.support, val.embedding, selection.float_outputs.embedding[: len(labels)])
    thresholds, recalls = fit_recall(goals, run, truth, val.probabilities)
    decision = decision_for(run.document.task, run.classes, thresholds)
    correct = decision.is_right(val.probabilities, labels)
    can_enroll_beside = not run.has_prototype_classes and not decision.is_multilabel
    return Assessment(
        unknown=fit_unknown(val, evidence.scorer if run.has_prototype_classes else Scorer(support), unknown_rate),
        support=fit_enrolment(support, val, labels) if can_enroll_beside else support,
        thresholds=thresholds,
        recalls=recalls,
        top1=round(100 * float(correct.mean()), 2),
        ece=calibration_error(decision.confidence(val.probabilities), correct),
        figures=ClassFigures()
        if run.has_prototype_classes
        else figures_of(decision, run.classes, truth, val.probabilities),
    )


def _recentred(support: Support, embeddings: Floats, float_embeddings: Floats) -> Support:
    """INT8 shifts all embeddings alike. An enrolled class would share that shift, and so draw every photo to it."""
    if support.centre is None or not support.settings.trained:
        return support
    return replace(support, centre=support.centre + (unit(embeddings) - unit(float_embeddings)).mean(0))
