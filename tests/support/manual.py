"""Extracts the manual's samples, and writes its example files with a mock in place of each language model."""

import re
from pathlib import Path

import yaml

from conftest import ROOT
from social_balance.cli import init_study
from social_balance.config.entries.models import ModelConfig
from social_balance.config.loading import load_study, read_yaml
from support.studies import MOCK_ENTRY

PAGES = {path.stem: path.read_text() for path in [ROOT / "README.md", *sorted((ROOT / "docs").glob("*.md"))]}
BLOCKS = [block for page in PAGES.values() for block in re.findall(r"(?ms)^```(\w*)\n(.*?)^```", page)]


def list_blocks(*languages):
    return [text for language, text in BLOCKS if language in languages]


# A sample that starts with a comment is a file with that name.
FILES = {match[1]: text for _, text in BLOCKS if (match := re.match(r"# (\S+)\n", text))}
# The documented output of each command in a `console` block.
OUTPUTS = dict(text.removeprefix("$ ").split("\n", 1) for text in list_blocks("console"))
_LINES = (line for text in list_blocks("sh") for line in text.replace("\\\n", "").splitlines())
COMMANDS = list(dict.fromkeys([*(" ".join(line.partition(" #")[0].split()) for line in _LINES), *OUTPUTS]))


def _replace_model(entry, server_url):
    if entry.get("engine") == "openai":
        return entry | {"base_url": server_url}
    if entry.get("engine", "auto") not in ("auto", "vllm", "transformers"):
        return entry
    keys = ModelConfig.model_fields.keys() - {"options", "gpus"}
    return {key: value for key, value in entry.items() if key in keys} | MOCK_ENTRY


def write_example_files(directory, server_url):
    """Write what `social-balance init` does and the manual's files. No config is left that names a real model."""
    init_study(directory)
    for name, text in FILES.items():
        (directory / name).parent.mkdir(parents=True, exist_ok=True)
        (directory / name).write_text(text)
    for path in directory.rglob("*.yaml"):
        if "models" in (config := yaml.safe_load(path.read_text())):
            config["models"] = {name: _replace_model(entry, server_url) for name, entry in config["models"].items()}
            if path.name == "paper.yaml":  # Its 540 cells would take minutes even on a mock.
                config["grid"] |= {"interaction": ["opinion"], "size": [3], "seed": [0]}
            path.write_text(yaml.safe_dump(config, sort_keys=False))


def load_example(name):
    """Load the study `name` from the current directory, after `write_example_files`."""
    return load_study(ROOT / "config.yaml", read_yaml(name), (), Path("config.yaml"))


def assert_matches_excerpt(output, excerpt):
    """Assert that `output` equals `excerpt` apart from whitespace, where each … stands for any text."""
    pattern = ".*".join(r"\s+".join(map(re.escape, part.split())) for part in excerpt.split("…"))
    assert re.fullmatch(pattern, output.strip(), re.DOTALL), output
