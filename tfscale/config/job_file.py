"""Parsing a job file and its `--set` overrides, and converting validation errors to messages."""

import dataclasses
import re
from collections.abc import Sequence
from typing import Any, get_args, get_origin

import pydantic
import yaml
from pydantic_core import ErrorDetails

from tfscale import filesystem, limits
from tfscale.config.job_config import JOB_FORMAT_VERSION, PATH_KEYS, JobConfig
from tfscale.errors import FAIL_FAST, ErrorCollector, InputError, build_suggestion_hint, format_list

JOB_FILE_HINT = "Correct the job file; `tfscale init` writes an example."
UNKNOWN_KEY_ERRORS = ("extra_forbidden", "unexpected_keyword_argument")
# A region, up to a position where a thousands separator is valid, and the text after that comma.
REGION_PREFIX_PATTERN = r".+:(\d[\d,]*-)?[1-9]\d{0,2}(,\d{3})*"
REGION_CONTINUATION_PATTERN = r"\d{3}(-\d+)?"
MAX_REGION_LENGTH = 300
COMMA_HINT = "YAML splits a value at each comma inside [ ] or { }, so put the value in quotes."


class _StringLoader(yaml.BaseLoader):
    """A loader that infers no scalar type but null, so a cell named NO or 1e5 remains a string."""

    def construct_scalar(self, node: Any) -> Any:
        if not node.style and node.value in ("", "~", "null"):
            return None
        return node.value

    def construct_sequence(self, node: Any, deep: bool = False) -> list[Any]:
        """Construct a list, and rejoin a region such as chr2:1-10,000 that YAML split."""
        values: list[Any] = []
        previous_end_index = None
        for child, value in zip(node.value, super().construct_sequence(node, deep), strict=True):
            is_unquoted = isinstance(value, str) and not child.style
            # Only a comma is between the two items.
            is_adjacent = is_unquoted and child.start_mark.index - 1 == previous_end_index
            if (
                is_adjacent
                and re.fullmatch(REGION_CONTINUATION_PATTERN, value)
                and len(values[-1]) < MAX_REGION_LENGTH
                and re.fullmatch(REGION_PREFIX_PATTERN, values[-1])
            ):
                values[-1] += f",{value}"
            else:
                values.append(value)
            previous_end_index = child.end_mark.index if is_unquoted else None
        return values

    def construct_mapping(self, node: Any, deep: bool = False) -> dict[Any, Any]:
        seen_keys = set()
        for key_node, _ in node.value:
            key = key_node.value
            mark = key_node.start_mark
            if not isinstance(key, str):
                raise yaml.MarkedYAMLError(problem="a key is not a string", problem_mark=mark)
            if key in seen_keys:
                raise yaml.MarkedYAMLError(problem=f"{key} is given twice", problem_mark=mark)
            seen_keys.add(key)
        return super().construct_mapping(node, deep)


def read_job_config(
    path: str, overrides: Sequence[str] = (), errors: ErrorCollector = FAIL_FAST
) -> JobConfig:
    """Read and validate the job file at `path`. See `build_job_config` for the other arguments."""
    if not filesystem.path_exists(path):
        raise InputError(path, "no such job file", "Name one with -c, or run `tfscale init`.")
    with filesystem.open_text(path, "a job file", JOB_FILE_HINT) as stream:
        text = stream.read(limits.MAX_JOB_FILE_LENGTH + 1)
    if len(text) > limits.MAX_JOB_FILE_LENGTH:
        reason = f"the file is longer than the limit of {limits.MAX_JOB_FILE_LENGTH:,} characters"
        raise InputError(path, reason, JOB_FILE_HINT)
    settings = _parse_yaml(text, path)
    if not isinstance(settings, dict):
        raise InputError(path, "the file is not a mapping of `key: value` lines", JOB_FILE_HINT)
    return build_job_config(settings, overrides, path, errors)


def build_job_config(
    settings: dict[str, Any],
    overrides: Sequence[str],
    path: str,
    errors: ErrorCollector = FAIL_FAST,
) -> JobConfig:
    """Apply `overrides` to `settings`, and validate the result.

    Args:
        settings: The parsed job file, which is modified in place.
        overrides: Settings in the form `key=value`, such as `training.seed=1`. Their paths are
            relative to the working directory.
        path: The job file. Paths in `settings` are relative to its directory.
        errors: Receives each validation error. If it collects the error instead of raising it,
            the invalid key takes its default value.
    """
    overridden_keys = [_apply_override(settings, override) for override in overrides]
    settings = _remove_null_values(settings, [])
    while True:
        try:
            return JobConfig.model_validate(settings, context=filesystem.get_parent_directory(path))
        except pydantic.ValidationError as validation_error:
            all_details = validation_error.errors()
        # A misspelled key is reported as both unknown and missing. The former is the root cause.
        all_details.sort(key=lambda details: details["type"] not in UNKNOWN_KEY_ERRORS)
        for details in all_details:
            errors.add(_build_input_error(details, path, overridden_keys))
        was_removed = _remove_key(settings, all_details[0]["loc"])
        if not was_removed or "genome" not in settings:
            raise _build_input_error(all_details[0], path, overridden_keys)


def _remove_key(settings: dict[str, Any], location: Sequence[str | int]) -> bool:
    """Delete the innermost existing key of `location`, and return whether there was one."""
    name = str(location[0])
    if name not in settings:
        return False
    is_section = isinstance(settings[name], dict) and len(location) > 1
    if is_section and _remove_key(settings[name], location[1:]):
        return True
    del settings[name]
    return True


def _parse_yaml(text: str, source: str) -> Any:
    try:
        return yaml.load(text, _StringLoader)
    except yaml.MarkedYAMLError as error:
        if error.problem_mark:
            source += f", line {error.problem_mark.line + 1}"
        raise InputError(source, f"not valid YAML ({error.problem})", JOB_FILE_HINT) from None
    except yaml.reader.ReaderError as error:
        line_number = text.count("\n", 0, error.position) + 1
        reason = f"not valid YAML (it has the control character {text[error.position]!r})"
        raise InputError(f"{source}, line {line_number}", reason, "Delete the character.") from None
    except yaml.YAMLError, RecursionError:
        raise InputError(source, "not valid YAML", JOB_FILE_HINT) from None


def _apply_override(settings: dict[str, Any], override: str) -> str:
    """Apply the `key=value` string `override` to `settings`, and return its dotted key."""
    source = f"--set {override}"
    key, separator, text = override.partition("=")
    if not key or not separator:
        raise InputError(source, "expected KEY=VALUE", "For example, write --set training.seed=1.")
    key = key.strip()
    *section_names, name = key.split(".")
    section = settings
    for section_name in section_names:
        if not isinstance(section.get(section_name), dict):
            section[section_name] = {}
        section = section[section_name]
    if key in PATH_KEYS and text not in ("", "null"):
        section[name] = filesystem.to_absolute_path(text)
    else:
        section[name] = _parse_yaml(text, source)
    return key


def _remove_null_values(settings: dict[str, Any], section_names: list[str]) -> dict[str, Any]:
    """Copy `settings` without the valid keys that are null, so that those take their defaults."""
    valid_keys = _list_section_keys(section_names)
    retained = {}
    for name, value in settings.items():
        if name in valid_keys:
            if value is None:
                continue
            if isinstance(value, dict) and not section_names:
                value = _remove_null_values(value, [name])
        retained[name] = value
    return retained


def _build_input_error(details: ErrorDetails, path: str, overridden_keys: list[str]) -> InputError:
    """Convert a pydantic error to a message about the job file at `path`, or about an override."""
    location = [str(component) for component in details["loc"]]
    key = ".".join(location)
    is_overridden = any(f"{overridden}.".startswith(f"{key}.") for overridden in overridden_keys)
    source = "the options given" if is_overridden else path

    if details["type"] in UNKNOWN_KEY_ERRORS:
        hint = build_suggestion_hint(location[-1], _list_section_keys(location[:-1]))
        if re.fullmatch(r"[\d-]+", location[-1]):
            hint = COMMA_HINT
        return InputError(source, f"unknown key {key!r}", hint)
    if details["type"] == "missing":
        return InputError(source, f"{key} is missing", JOB_FILE_HINT)
    if key == "version":
        reason = f"this tfscale reads only job files with version: {JOB_FORMAT_VERSION}"
        return InputError(source, reason, "Upgrade tfscale.")

    reason = details["msg"].removeprefix("Value error, ")
    # A bucket's settings are never quoted, because an endpoint may contain a password.
    is_bucket_setting = key.startswith("buckets.")
    if details["type"] in ("model_type", "dataclass_type"):
        section_keys = format_list(_list_section_keys(location))
        reason = f"this is a section, with keys of its own: {section_keys}"
    elif isinstance(details["input"], str) and not is_bucket_setting:
        reason += f", not {details['input'][:60]!r}"
    hint = "Correct the value."
    if details["type"] in ("int_parsing", "float_parsing") and "," in details["input"]:
        hint = "Write the number without commas, and with a period before its decimals."
    return InputError(source, f"{key}: {reason}", hint)


def _list_section_keys(section_names: list[str]) -> list[str]:
    """Return the valid keys of a nested section, or of the top level for an empty list."""
    section_type: Any = JobConfig
    for name in section_names:
        if get_origin(section_type) is dict:
            _, section_type = get_args(section_type)
        else:
            section_type = section_type.model_fields[name].annotation
    if dataclasses.is_dataclass(section_type):
        return [field.name for field in dataclasses.fields(section_type)]
    return list(getattr(section_type, "model_fields", ()))
