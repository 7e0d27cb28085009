"""What the user asked a bundle to be."""

from dataclasses import dataclass
from pathlib import Path

from edgekit.exporting.apps import APPS, App
from edgekit.exporting.recall import RecallGoals, parse_goals
from edgekit.exporting.targets import TARGETS, Target
from edgekit.runtime.errors import EdgekitError, look_up
from edgekit.settings.profile import Precision, Profile, load_profile

_PRECISIONS: dict[str, Precision | None] = {"auto": None, "fp32": "fp32", "fp16": "fp16", "int8": "int8"}


@dataclass(frozen=True)
class ExportOptions:
    target: Target
    app: App | None
    profile: Profile
    precision: Precision | None  # None lets measurements choose
    plain: bool
    max_drop: float  # points
    unknown_rate: float  # percent
    recall: list[tuple[str, float]]  # classes, each with the percentage of it to find
    calibration: Path | None  # a folder of photos from the field

    @classmethod
    def checked(
        cls,
        *,
        target: str | None,
        app: str | None,
        profile: str | Path | None,
        precision: str,
        plain: bool,
        max_drop: float | None,
        unknown_rate: float,
        recall: RecallGoals | None,
        calibration: str | Path | None,
    ) -> "ExportOptions":
        chosen_app = None if app is None else look_up("app", app, APPS)
        if (target := target or (chosen_app.target if chosen_app else None)) is None:
            raise EdgekitError(f"Say what will run the model: --target {'|'.join(TARGETS)}, or --app {'|'.join(APPS)}.")
        chosen_target = look_up("target", target, TARGETS)
        if chosen_app and chosen_app.target != chosen_target.name:
            raise EdgekitError(f"--app {chosen_app.name} goes with --target {chosen_app.target}. Leave --target out.")
        if not 0 <= unknown_rate <= 50:
            raise EdgekitError(f"--unknown-rate is in percent of genuine photos, from 0 to 50, not {unknown_rate}.")
        if max_drop is not None and not 0 <= max_drop <= 100:
            raise EdgekitError(f"--max-drop is in points of accuracy, from 0 to 100, and cannot be {max_drop}.")
        if calibration is not None and not Path(calibration).is_dir():
            raise EdgekitError(f"There is no folder {calibration}. Give --calibration a folder of photos.")
        chosen_target.check_installed()
        chosen_profile = load_profile(profile or (chosen_app and chosen_app.profile) or chosen_target.default_profile)
        if chosen_app and (plain or chosen_profile.integer_only):
            raise EdgekitError("An app's library needs the usual model file. Leave out --plain and --profile npu.")
        if chosen_profile.integer_only and (
            not chosen_target.converter.write_integer or precision.lower() not in ("auto", "int8")
        ):
            raise EdgekitError(f"The profile '{chosen_profile.name}' goes only with --target litert, in int8.")
        chosen_target.converter.check_profile(chosen_profile)
        return cls(
            target=chosen_target,
            app=chosen_app,
            profile=chosen_profile,
            precision="int8" if chosen_profile.integer_only else look_up("precision", precision, _PRECISIONS),
            plain=plain,
            max_drop=chosen_profile.max_drop if max_drop is None else max_drop,
            unknown_rate=unknown_rate,
            recall=parse_goals(recall),
            calibration=None if calibration is None else Path(calibration),
        )

    @property
    def may_choose_int8(self) -> bool:
        if self.precision:
            return self.precision == "int8"
        return "int8" in self.profile.prefer or bool(self.profile.hardware)

    @property
    def opset(self) -> int:
        """For tracing. The plain form avoids 17, whose layer normalisation has no older spelling."""
        return min(self.target.converter.opset_for(self.profile), 16 if self.plain else 20)
