"""What the chosen file does on the validation photos, once all that depends on it has been fitted."""

from dataclasses import dataclass

from edgekit.data.label_sets import label_lists
from edgekit.evaluation.class_figures import ClassFigures, figures_of
from edgekit.evaluation.enrolment import fit_enrolment
from edgekit.evaluation.open_set import fit_unknown
from edgekit.evaluation.statistics import calibration_error
from edgekit.evaluation.thresholds import RecallOutcome
from edgekit.exporting.recall import fit_recall
from edgekit.runs.reading import Run
from edgekit.runtime.engines.base import Runner
from edgekit.runtime.scoring.decision import decision_for
from edgekit.runtime.scoring.support import Support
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


def assess(run: Run, encoder: Runner, evidence: Evidence, goals: dict[int, float], unknown_rate: float) -> Assessment:
    labels = evidence.labels[: evidence.val_count]
    val, truth = evidence.runner(encoder).run_all(evidence.views[: evidence.val_count]), label_lists(labels)
    thresholds, recalls = fit_recall(goals, run, truth, val.probabilities)
    decision = decision_for(run.document.task, run.classes, thresholds)
    correct = decision.is_right(val.probabilities, labels)
    can_enroll_beside = not run.has_prototype_classes and not decision.is_multilabel
    return Assessment(
        unknown=fit_unknown(val, evidence.scorer, unknown_rate),
        support=fit_enrolment(run.support, val, labels) if can_enroll_beside else run.support,
        thresholds=thresholds,
        recalls=recalls,
        top1=round(100 * float(correct.mean()), 2),
        ece=calibration_error(decision.confidence(val.probabilities), correct),
        figures=ClassFigures()
        if run.has_prototype_classes
        else figures_of(decision, run.classes, truth, val.probabilities),
    )
