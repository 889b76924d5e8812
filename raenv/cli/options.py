"""Options that several commands share, and reading settings from them."""

import contextlib
import json
import re
import tomllib
import warnings
from pathlib import Path
from typing import Annotated, Any

import typer

from raenv.utils.errors import UsageError

EnvId = Annotated[str, typer.Argument(metavar="ID", help="An environment id; see `raenv list`.")]
SettingAssignments = Annotated[
    list[str] | None,
    typer.Option("--set", metavar="NAME=VALUE", help="A setting; commas make a list or a range."),
]
Constraints = Annotated[
    list[str] | None,
    typer.Option(
        "--constraint", metavar="'METRIC<=X'", help="A limit on a metric, with <= or >=; quote it."
    ),
]
Config = Annotated[Path | None, typer.Option(help="A TOML file of settings; --set overrides it.")]
Jobs = Annotated[
    int | None, typer.Option(help="Local workers; by default every core, for long work.")
]
Scheduler = Annotated[
    str | None, typer.Option(metavar="ADDRESS", help="Run on this Dask scheduler's workers.")
]
Algorithm = Annotated[
    str | None, typer.Option(help="ppo (default), recurrent-ppo, a2c, sac, td3 or dqn.")
]
HyperparameterAssignments = Annotated[
    list[str] | None,
    typer.Option(metavar="NAME=VALUE", help="A hyperparameter, such as learning_rate=1e-3."),
]
CsvPath = Annotated[Path | None, typer.Option("--csv", help="Write every metric as CSV.")]
JsonPath = Annotated[Path | None, typer.Option("--json", help="Write every metric as JSON.")]
PlotPath = Annotated[Path | None, typer.Option("--plot", help="Draw the first metric: PNG or PDF.")]

_LITERALS = {"true": True, "false": False, "none": None, "null": None}
# No item of a list has a leading zero, so this is one number: 10,000 or 0,05.
_COMMA_IN_NUMBER = re.compile(r"(?<![\w.])\d+,0\d+(?!\w)")
_TABLES = ("sweep", "hyperparameters")


def _parse_scalar(text: str) -> object:
    text = text.strip().strip("'\"")
    for numeric_type in (int, float):
        with contextlib.suppress(ValueError):
            value = numeric_type(text)
            return int(value) if "e" in text and value % 1 == 0 else value
    return _LITERALS.get(text.lower(), text)


def _parse_tables(option: str, name: str, text: str) -> object:
    """Parse `text` as one TOML or JSON table, or as a list if commas separate several."""
    array_text = text if text.startswith("[") else f"[{text}]"
    try:
        is_json = re.match(r'\[\s*\{\s*"[^"]*"\s*:', array_text)
        tables = json.loads(array_text) if is_json else tomllib.loads(f"_ = {array_text}")["_"]
    except ValueError:
        example = f"{{urgent={{weight=5}}}}, or give each value alone: {name}.urgent.weight=5"
        if name.endswith("traffic"):
            example = f"""'{name}={{path="log.csv",time="received"}}', with both kinds of quotes"""
        if name.endswith("replicas"):
            example = f"'{name}={{2=0.5,3=0.5}}', with the quotes"
        raise UsageError(
            f"{option} {name}={text} is neither TOML nor JSON. Write {example}."
        ) from None
    return tables[0] if len(tables) == 1 else tables


def parse_assignments(texts: list[str] | None, option: str) -> dict[str, Any]:
    """Parse the NAME=VALUE arguments of `option` into a dict."""
    values: dict[str, Any] = {}
    for text in texts or []:
        name, equals, value = (token.strip() for token in text.partition("="))
        if not (name and equals and value):
            raise UsageError(f"{option} is {text!r}; expected NAME=VALUE.")
        if name in values:
            raise UsageError(f"{option} gives {name} twice; expected each name once.")
        if value.startswith(("{", "[{")):
            values[name] = _parse_tables(option, name, value)
            continue
        is_list = ("," in value or value.startswith("[")) and not Path(value).is_file()
        if is_list and (match := _COMMA_IN_NUMBER.search(value)):
            raise UsageError(
                f"{option} {text}: commas separate values, so {match[0]} is not one number. "
                "Write thousands as 10000 or 10_000, and decimals with a point."
            )
        items = [_parse_scalar(item) for item in value.strip("[]()").split(",") if item.strip()]
        values[name] = items if is_list else _parse_scalar(value)
    return values


def read_config(path: Path | None) -> dict[str, Any]:
    """Load a TOML config with both `_TABLES`, and trace paths relative to its directory."""
    if path is None:
        return {name: {} for name in _TABLES}
    try:
        config = tomllib.loads(path.read_text(encoding="utf-8-sig"))
    except ValueError as error:
        raise UsageError(f"{path} is not valid TOML in UTF-8: {error}") from None
    if not all(isinstance(config.setdefault(name, {}), dict) for name in _TABLES):
        raise UsageError(f"In {path}, sweep and hyperparameters must be tables, as in [sweep].")
    config["sweep"] = _flatten_table(config["sweep"])
    return _resolve_trace_paths(path.parent, config)


def _flatten_table(table: dict[str, Any], prefix: str = "") -> dict[str, Any]:
    """Flatten the nested tables that TOML creates from dotted names."""
    flat: dict[str, Any] = {}
    for name, value in table.items():
        is_table = isinstance(value, dict)
        flat |= _flatten_table(value, f"{prefix}{name}.") if is_table else {prefix + name: value}
    return flat


def _resolve_trace_paths(directory: Path, value: object, key: str = "") -> Any:
    """Return `value` with each path of a trace or of orbits resolved against `directory`."""
    if isinstance(value, list):
        return [_resolve_trace_paths(directory, item, key) for item in value]
    if isinstance(value, dict):
        return {
            name: _resolve_trace_paths(directory, item, f"{key}.{name}")
            for name, item in value.items()
        }
    if not isinstance(value, str) or not key.endswith((".traffic", ".traffic.path", ".orbits")):
        return value
    path = directory / Path(value).expanduser()
    # A bare word is the name of a traffic model or a preset, perhaps mistyped.
    is_name = not key.endswith(".path") and re.fullmatch(r"[\w\s-]*", value) and not path.is_file()
    return value if is_name else str(path)


def read_settings(
    env_id: str,
    sets: list[str] | None,
    config: Path | None,
    table: str = "",
    *,
    constraints: list[str] | None = None,
) -> tuple[dict[str, Any], dict[str, Any]]:
    """Return the settings and the config's `table`. `sets` and `constraints` override the file."""
    from raenv.core.lookup import load_system

    settings_class = load_system(env_id).settings_class
    values = read_config(config)
    tables = {name: values.pop(name) for name in _TABLES}
    assignments = parse_assignments(sets, "--set")
    if constraints and "constraints" in assignments:
        raise UsageError("--constraint and --set constraints are both given; expected only one.")
    values |= assignments | ({"constraints": split_names(constraints)} if constraints else {})
    settings_class.check_names([*values, *tables["sweep"]])
    # In TOML, a line added at the end of the file falls into the last table.
    for heading, content in tables.items():
        for name, value in content.items():
            is_swept = heading == "sweep" and (table == "sweep" or isinstance(value, list))
            if name in settings_class.model_fields and not is_swept:
                raise UsageError(
                    f"In {config}, the setting {name} is under [{heading}], where this command "
                    "would not apply it. Move it above the first table."
                )
    if table != "sweep" and (unused := [name for name in tables["sweep"] if name not in values]):
        warnings.warn(
            f"Only `raenv compare` uses [sweep] in {config}, so this command does not take "
            f"{', '.join(unused)} from it.",
            stacklevel=2,
        )
    return values, tables.get(table, {})


def normalize_algorithm_name(spelling: str | None) -> str:
    """Normalize the value of `--algo`, which may be a Stable-Baselines3 class name."""
    return re.sub(r"(?<=recurrent)_?(?=ppo)", "-", (spelling or "ppo").lower())


def split_names(texts: list[str] | None) -> list[str]:
    """Split the comma-separated arguments of an option into names."""
    return [name.strip() for text in texts or [] for name in text.split(",") if name.strip()]
