"""Reading strict YAML into settings, with errors that name the key."""

from collections.abc import Hashable, Iterable, Mapping
from pathlib import Path
from typing import Any, TypeVar

import yaml
from pydantic import BaseModel, ConfigDict, ValidationError

from edgekit.runtime.errors import EdgekitError, look_up, suggestion

_DEEPEST, _MOST_BYTES = 8, 100_000


class Strict(BaseModel):
    model_config = ConfigDict(extra="forbid", frozen=True, allow_inf_nan=False, coerce_numbers_to_str=True)


Settings = TypeVar("Settings", bound=Strict)


class _Loader(yaml.BaseLoader):
    """Leaves every value as text, for pydantic to read by its key's type: YAML itself would turn 064 into 52."""

    depth = 0

    def compose_node(self, parent: Any, index: Any) -> Any:
        event: Any = self.peek_event()  # type: ignore[no-untyped-call]
        if self.depth > _DEEPEST:
            raise _problem("it is nested too deeply", event)
        # Aliases of aliases of lists would grow without bound.
        if isinstance(event, yaml.AliasEvent) and isinstance(self.anchors.get(str(event.anchor)), yaml.CollectionNode):
            raise _problem("an alias may stand only for a single value", event)
        if getattr(event, "tag", None) not in (None, "!", "tag:yaml.org,2002:str"):
            raise _problem("tags are not allowed", event)
        self.depth += 1
        node = super().compose_node(parent, index)
        self.depth -= 1
        return node

    def construct_scalar(self, node: yaml.ScalarNode) -> Any:
        is_null = not node.style and node.value.lower() in ("", "~", "null")
        return None if is_null else super().construct_scalar(node)

    def construct_mapping(self, node: yaml.MappingNode, deep: bool = False) -> dict[Hashable, Any]:
        """PyYAML would let the last of two equal keys win silently."""
        seen = set()
        for key, _ in node.value:
            if (name := _key(str(key.value))) in seen:
                raise _problem(f"'{key.value}' is given twice", key)
            seen.add(name)
        return super().construct_mapping(node, deep)


def _problem(text: str, place: Any) -> yaml.MarkedYAMLError:
    return yaml.MarkedYAMLError(problem=text, problem_mark=place.start_mark)


def _key(spelled: str) -> str:
    return spelled.strip().lower().replace("-", "_")


def shipped(folder: str) -> dict[str, Path]:
    """The YAML files that come with edgekit: inside the wheel, or at the top of a checkout."""
    here = Path(__file__).parent
    root = here / "shipped" if (here / "shipped").is_dir() else here.parents[1]
    return {path.stem: path for path in sorted((root / folder).glob("*.yaml"))}


def find_file(kind: str, name_or_path: str | Path, folder: str) -> Path:
    path = Path(name_or_path)
    if path.is_file():
        return path
    if path.suffix or len(path.parts) > 1:
        raise EdgekitError(f"There is no {kind} file {path}. Check the path.")
    return look_up(kind, str(name_or_path), shipped(folder))


def parse_assignments(assignments: Iterable[str]) -> dict[str, Any]:
    """KEY=VALUE texts, as `--set` takes them."""
    values = {}
    for assignment in assignments:
        key, equals, value = assignment.partition("=")
        if not equals:
            raise EdgekitError(f"--set takes KEY=VALUE, such as train.lr=0.002, not '{assignment}'.")
        values[key] = None if value.strip().lower() in ("", "null") else value.strip()
    return values


def read_mapping(path: Path) -> dict[str, Any]:
    if path.stat().st_size > _MOST_BYTES:
        raise EdgekitError(f"{path} is larger than {_MOST_BYTES // 1000} kB, so it is no file of settings.")
    try:
        values = yaml.load(path.read_bytes(), _Loader) or {}
    except yaml.YAMLError as error:
        mark = getattr(error, "problem_mark", None)
        where = f"{path}, line {mark.line + 1}," if mark else path
        raise EdgekitError(f"{where} is not valid YAML: {getattr(error, 'problem', None) or error}.") from error
    if not isinstance(values, dict):
        raise EdgekitError(f"{path} must hold `key: value` lines.")
    return values


def merged(base: Mapping[str, Any], changes: Mapping[str, Any]) -> dict[str, Any]:
    """`base` with `changes` laid over it, section by section. A key may be dotted: `train.epochs`."""
    result = dict(base)
    for dotted, value in changes.items():
        key, _, rest = _key(str(dotted)).partition(".")
        if rest.count(".") > _DEEPEST:
            raise EdgekitError(f"There is no key '{dotted[:60]}'. See `edgekit recipes`.")
        value = {rest: value} if rest else value
        section = result.get(key)
        if isinstance(value, Mapping):
            result[key] = merged(section if isinstance(section, dict) else {}, value)
        elif value is not None or not isinstance(section, dict):  # an empty section changes nothing
            result[key] = value
    return result


def flattened(values: Mapping[str, Any]) -> dict[str, Any]:
    """Sections spelled out as dotted keys. `merged({}, ...)` is the inverse."""
    flat: dict[str, Any] = {}
    for key, value in values.items():
        flat |= {f"{key}.{inner}": v for inner, v in value.items()} if isinstance(value, Mapping) else {key: value}
    return flat


def validated(schema: type[Settings], values: Mapping[str, Any], source: str) -> Settings:
    try:
        return schema.model_validate(values)
    except ValidationError as error:
        known = _dotted_keys(schema)
        # A mistyped key also shows up as a missing one; the typo is the cause.
        problem = min(error.errors(), key=lambda found: found["type"] != "extra_forbidden")
        key = ".".join(map(str, problem["loc"]))
        key = next((name for name in known if key.startswith(f"{name}.")), key)  # without pydantic's type names
        if problem["type"] == "extra_forbidden":
            if isinstance(problem["input"], dict) and problem["input"]:
                key += f".{next(iter(problem['input']))}"
            same_name = [name for name in known if name.endswith(f".{problem['loc'][-1]}")]
            hint = " or ".join(f"'{name}'" for name in same_name)
            advice = f"Did you mean {hint}?" if hint else suggestion(key, known) or "See `edgekit recipes`."
            raise EdgekitError(f"{source}: there is no key '{key}'. {advice}") from None
        if problem["type"] == "missing":
            raise EdgekitError(f"{source}: the key '{key}' is missing.") from None
        if problem["type"] == "model_type":
            inner = next(name for name in known if name.startswith(f"{key}."))
            raise EdgekitError(f"{source}: '{key}' is a section. Set a key in it, such as '{inner}'.") from None
        raise EdgekitError(f"{source}: '{key}' cannot be {problem['input']!r}. {problem['msg']}.") from None


def _dotted_keys(schema: type[BaseModel]) -> list[str]:
    keys = []
    for name, field in schema.model_fields.items():
        if isinstance(field.annotation, type) and issubclass(field.annotation, BaseModel):
            keys += [f"{name}.{inner}" for inner in _dotted_keys(field.annotation)]
        else:
            keys.append(name)
    return keys
