"""Reads YAML files, and merges a user's config with the default one."""

import re
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import yaml

from social_balance.config.schema import Study
from social_balance.exceptions import StudyError
from social_balance.utils.fields import lowercase_keys, validate_config

type RawConfig = dict[str, Any]  # parsed YAML, before validation

_NAMED_SECTIONS = ("models", "networks")
# The config and prompt keys whose values, list items or mapping keys are names rather than numbers or booleans.
_NAME_KEYS = {
    *("models", "networks", "model", "size", "agents", "keywords", "name", "names", "prompt", "personas", "store"),
    *("flip", "set", "agent", "becomes"),
    *("path", "sheet", "source", "target", "sign", "codes", "wave", "waves"),
    *("attributes", "align", "attribute", "value", "reveal", "nodes"),
}
_CONVERTED_TAGS = (":int", ":float", ":bool", ":timestamp")


class _UniqueKeyLoader(yaml.SafeLoader):
    """Rejects duplicate keys, of which PyYAML silently keeps the last."""

    def compose_mapping_node(self, anchor: Any) -> yaml.MappingNode:
        node = super().compose_mapping_node(anchor)
        seen = set()
        for key, _ in node.value:
            if str(key.value) in seen:
                raise StudyError(f"{key.start_mark.name}, line {key.start_mark.line + 1}: duplicate key '{key.value}'")
            seen.add(str(key.value))
        return node


class _LiteralNameLoader(_UniqueKeyLoader):
    """Keeps names as written. YAML 1.1 would turn 010 into 8, 12:30 into 750, 2020.10 into 2020.1 and NO into False."""

    def construct_document(self, node: yaml.Node) -> Any:
        return super().construct_document(_preserve_names(node))


def _preserve_names(node: yaml.Node, key: str = "", parent_key: str = "") -> yaml.Node:
    """Retag each name in `node`, which is the value of `key`, as a string. Null and plain integers stay as they are."""
    if isinstance(node, yaml.SequenceNode):
        node.value = [_preserve_names(item, key) for item in node.value]
    elif isinstance(node, yaml.MappingNode) and key != "options":  # An engine receives its options unchanged.
        key_role = "names" if parent_key == "vary" else key  # These keys name the levels of a sweep.
        for index, (child_key, child) in enumerate(node.value):
            child_role = key if key in ("attributes", "align") else str(child_key.value).lower()
            child = _preserve_names(child, child_role, key)
            node.value[index] = _preserve_names(child_key, key_role), child
    elif key in _NAME_KEYS and node.tag.endswith(_CONVERTED_TAGS) and not re.fullmatch(r"0|-?[1-9]\d*", node.value):
        return yaml.ScalarNode(yaml.SafeLoader.DEFAULT_SCALAR_TAG, node.value)
    return node


def read_yaml(path: str | Path, loader: type[yaml.SafeLoader] = _LiteralNameLoader) -> RawConfig:
    """Read a YAML file that holds a mapping. Raises StudyError if it is unreadable or has a duplicate key."""
    try:
        with open(path, "rb") as file:
            data = yaml.load(file, loader)
    except (OSError, RecursionError, yaml.YAMLError) as error:
        raise StudyError(f"Cannot read {path}: {error}") from None
    if not isinstance(data, dict):
        raise StudyError(f"{path} must hold lines of the form 'key: value'")
    return data


def _merge_configs(base: RawConfig, user: RawConfig) -> RawConfig:
    """Merge `user` into `base`, axis by axis and entry by entry. An entry is replaced whole, ignoring case."""
    base, user = lowercase_keys(base), lowercase_keys(user)
    merged = base | user
    if isinstance(grid := user.get("grid", {}), dict):
        model_axis = {"model": list(user["models"])} if isinstance(user.get("models"), dict) and user["models"] else {}
        merged["grid"] = lowercase_keys(base.get("grid") or {}) | model_axis | lowercase_keys(grid)
    for section in _NAMED_SECTIONS:
        if isinstance(entries := user.get(section) or {}, dict):
            replaced, defaults = {str(name).lower() for name in entries}, base.get(section) or {}
            merged[section] = {name: defaults[name] for name in defaults if str(name).lower() not in replaced} | entries
    return merged


def replace_merged_entries(merged: RawConfig, files: Sequence[Path], command_line: RawConfig) -> RawConfig:
    """Replace each entry of `merged` with its definition in the last of `files`, plus the `command_line` overrides.

    Snakemake merges its config files key by key, which would mix the keys of two entries with the same name.
    """
    merged = dict(merged)
    for section in (key for key in merged if str(key).lower() in _NAMED_SECTIONS):
        for path in files[1:]:
            entries = read_yaml(path).get(section)
            for name, keys in entries.items() if isinstance(entries, dict) else ():
                if isinstance(keys, dict) and isinstance(merged[section], dict):
                    overrides = command_line.get(section, {}).get(name, {})
                    merged[section] = merged[section] | {name: _merge_recursively(keys, overrides)}
    return merged


def _merge_recursively(base: Any, overrides: Any) -> Any:
    if not (isinstance(base, dict) and isinstance(overrides, dict)):
        return overrides
    return base | {key: _merge_recursively(base.get(key), value) for key, value in overrides.items()}


def _restore_names(config: Any, converted: Any, literal: Any) -> Any:
    """Replace each part of `config` that equals a file's `converted` YAML with the same part of its `literal` YAML."""
    if config == converted:
        return literal
    if not all(isinstance(part, dict) for part in (config, converted, literal)):
        return config
    shared_keys = config.keys() & converted.keys() & literal.keys()
    return config | {key: _restore_names(config[key], converted[key], literal[key]) for key in shared_keys}


def load_study(default: Path, overrides: RawConfig, files: Sequence[Path] = (), project: Path | None = None) -> Study:
    """Merge the files `default` and `project`, and `overrides`, in that order, and validate the result.

    `files` are the config files that Snakemake has parsed into `overrides`. They are read again to detect duplicate
    keys, and to restore the names that its YAML parser has converted.
    """
    for path in reversed(files):
        overrides = _restore_names(overrides, read_yaml(path, _UniqueKeyLoader), read_yaml(path))
    base = read_yaml(default)
    if project and not project.samefile(default):
        base = _merge_configs(base, read_yaml(project))
        for key in ("grid", *_NAMED_SECTIONS):
            if not isinstance(base.get(key, {}), dict):
                raise StudyError(f"{project}: '{key}' must hold lines of the form 'key: value'")
    return validate_config(Study, _merge_configs(base, overrides), "The config")
