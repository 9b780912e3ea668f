"""A recipe or YAML file, then `key=value` overrides, to one checked config."""

from collections.abc import Sequence
from pathlib import Path
from typing import Any, get_args, get_origin

import yaml
from pydantic import ValidationError

from introfactor.config.kg import KGConfig
from introfactor.config.lm import LMConfig
from introfactor.config.section import Section
from introfactor.errors import UserError, did_you_mean

Config = KGConfig | LMConfig

RECIPES = Path(__file__).parents[1] / "recipes"
TASKS: dict[str, type[Config]] = {"kg": KGConfig, "lm": LMConfig}
MAX_CONFIG_BYTES = 2**18


class _TextLoader(yaml.SafeLoader):
    """Leaves scalars as text for the field's type to read, so that `007` or `no` can name a folder."""

    yaml_implicit_resolvers = {  # noqa: RUF012
        first: [(tag, pattern) for tag, pattern in resolvers if tag.endswith((":null", ":merge"))]
        for first, resolvers in yaml.SafeLoader.yaml_implicit_resolvers.items()
    }

    def construct_mapping(self, node: yaml.MappingNode, deep: bool = False) -> dict[Any, Any]:
        seen = set()
        for key, _ in node.value:
            if str(key.value) in seen:
                raise yaml.MarkedYAMLError(problem=f"{key.value} is set twice", problem_mark=key.start_mark)
            seen.add(str(key.value))
        return super().construct_mapping(node, deep)


def read_yaml(path: Path) -> dict[str, Any]:
    """The settings in a file, with every scalar still text."""
    try:
        if path.stat().st_size > MAX_CONFIG_BYTES:
            raise UserError(f"{path} is over the limit of {MAX_CONFIG_BYTES // 1024} KiB for a config.")
        with path.open("rb") as file:
            settings = yaml.load(file, _TextLoader)
    except (OSError, yaml.YAMLError, RecursionError) as error:
        raise UserError(f"{path} cannot be read as YAML in UTF-8: {' '.join(str(error).split())}") from None
    if not isinstance(settings, dict):
        raise UserError(f"{path} must hold `key: value` lines, such as `task: kg`.")
    return settings


def load_config(source: str | Path, overrides: Sequence[str] = ()) -> Config:
    """`source` is a YAML file or a recipe's name."""
    path = Path(source)
    if not path.is_file():
        recipes = {recipe.stem: recipe for recipe in sorted(RECIPES.glob("*.yaml"))}
        if str(source) not in recipes:
            raise UserError(f"{source} is neither a file nor a recipe. {did_you_mean(str(source), recipes)}")
        path = recipes[str(source)]
    return parse_config({"run_dir": f"runs/{path.stem}", **read_yaml(path)}, overrides, str(source))


def parse_config(settings: dict[str, Any], overrides: Sequence[str] = (), origin: str = "the config") -> Config:
    """Check `settings`, after applying the overrides to it in place. `origin` names it in messages."""
    tasks = [settings.get("task"), *(text.removeprefix("task=") for text in overrides if text.startswith("task="))]
    if str(tasks[-1]) not in TASKS:
        raise UserError(f"{origin}: task must be kg or lm, not {tasks[-1]}.")
    schema = TASKS[str(tasks[-1])]
    # A heading with nothing under it is null in YAML, and means that section's defaults.
    for key, field in schema.model_fields.items():
        if settings.get(key) is None and (key == "deepspeed" or _section(field.annotation)):
            settings[key] = {}
    for override in overrides:
        _apply(override, settings, schema)
    try:
        return schema.model_validate(settings)
    except ValidationError as error:
        raise UserError(f"{origin}: {describe_faults(error, schema)}") from None


def dump_config(config: Config) -> str:
    """YAML that `load_config` reads back as the same config."""
    return yaml.safe_dump(config.model_dump(mode="json"), sort_keys=False, allow_unicode=True)


def describe_faults(error: ValidationError, schema: type[Section]) -> str:
    """Pydantic's findings in terms of dotted keys, one line a key."""
    fields = _fields(schema)
    faults: dict[str, list[str]] = {}
    for fault in error.errors():
        parts = [str(part) for part in fault["loc"]]
        key = ".".join(parts)
        if fault["type"] == "extra_forbidden":
            parent = ".".join(parts[:-1])
            misplaced = [name for name in fields if name.rpartition(".")[2] == parts[-1]]
            siblings = [name for name in fields if name.rpartition(".")[0] == parent]
            hint = f"Did you mean {' or '.join(misplaced)}?" if misplaced else did_you_mean(key, siblings)
            text = f"{key} is not a setting. {hint}"
            if key in fields:
                text = f"write {key} in YAML as `{key.rpartition('.')[2]}:`, indented under its section."
        elif fault["type"] == "missing":
            text = f"{key} is required: add {key}=VALUE."
        elif fault["type"] == "value_error":
            text = f"{key}{': ' if key else ''}{fault['msg'].removeprefix('Value error, ')}."
        else:
            # Each member of a union reports on its own, under a longer location.
            while key not in fields and "." in key:
                key = key.rpartition(".")[0]
            text = fault["msg"].removeprefix("Input should ")
            given = repr(fault["input"])[:80] if isinstance(fault["input"], str | int | float | None) else "nested"
            text = f"or {text}" if key in faults else f"{key} is {given}, but should {text}"
        faults.setdefault(key, []).append(text)
    return "\n".join(" ".join(texts) for texts in faults.values())


def _section(annotation: Any) -> type[Section] | None:
    is_class = isinstance(annotation, type) and get_origin(annotation) is None
    return annotation if is_class and issubclass(annotation, Section) else None


def _fields(schema: type[Section], prefix: str = "") -> dict[str, Any]:
    """Every dotted key and its type."""
    fields = {}
    for name, field in schema.model_fields.items():
        fields[prefix + name] = field.annotation
        for member in (field.annotation, *get_args(field.annotation)):
            if section := _section(member):
                fields |= _fields(section, f"{prefix}{name}.")
    return fields


def _is_collection(annotation: Any) -> bool:
    if get_origin(annotation) in (list, tuple, dict) or _section(annotation):
        return True
    return any(map(_is_collection, get_args(annotation)))


def _apply(override: str, settings: dict[str, Any], schema: type[Section]) -> None:
    key, equals, text = override.partition("=")
    if not equals:
        raise UserError(f"{override} is not an override. Write key=value, such as train.steps=100.")
    value: Any = None if text in ("null", "") else text
    # Brackets are YAML only where a collection is expected, so that a path may begin with one.
    if text.startswith(("[", "{")) and _is_collection(_fields(schema).get(key, list[Any])):
        try:
            value = yaml.load(text, _TextLoader)
        except yaml.YAMLError as error:
            raise UserError(f"{override} is not YAML: {' '.join(str(error).split())}") from None
    *parents, name = key.split(".")
    for parent in parents:
        if not isinstance(settings.get(parent), dict):
            settings[parent] = {}
        settings = settings[parent]
    settings[name] = value
