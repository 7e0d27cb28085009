"""One folder for each kind of question that a model can answer, and the table of their names."""

from edgekit.tasks.base import Task
from edgekit.tasks.classification.task import Classification
from edgekit.tasks.fewshot.task import FewShot
from edgekit.tasks.multilabel.task import MultiLabel

TASKS: dict[str, type[Task]] = {task.name: task for task in (Classification, MultiLabel, FewShot)}
