"""Names in YAML files keep their spelling, whichever parser reads the file first."""

import pytest
import yaml

from conftest import ROOT
from social_balance.config.loading import load_study, read_yaml
from social_balance.exceptions import StudyError

CONFIG = """
models:
  1.10: &base
    engine: custom
    name: a:B
    temperature: 0.50
    options: {name: 0.50, agent: no}
    events: [{at: 1, flip: [NAME, Ann]}, {at: 1, agent: NAME, becomes: 010}]
  010: {<<: *base, events: [], personas: null}
  sweep: {engine: rule, vary: {name: {NAME: keep}}}
networks:
  net: {path: a.xlsx, sheet: NAME, wave: NAME, waves: [NAME], codes: {NAME: +1}}
"""


@pytest.mark.parametrize(
    "name", ["010", "001", "12:30", "0x1F", "1_000", "2020.10", "+1", "NO", "on", "2020-01-02", "7"]
)
@pytest.mark.parametrize("parsed_by_snakemake", [True, False])
def test_unquoted_name_keeps_spelling(tmp_path, name, parsed_by_snakemake):
    (path := tmp_path / "study.yaml").write_text(CONFIG.replace("NAME", name))
    arguments = (yaml.safe_load(path.read_text()), [path]) if parsed_by_snakemake else (read_yaml(path),)
    study = load_study(ROOT / "config.yaml", *arguments)
    entry, network = study.models["1.10"], study.networks["net"]
    assert (entry.events[0].flip, entry.events[1].agent, entry.events[1].becomes) == ((name, "Ann"), name, "010")
    assert (network.sheet, network.wave, network.waves, network.codes) == (name, name, [name], {name: "positive"})
    assert study.models[study.grid.model[-1]].levels == {"name": name}
    assert (entry.temperature, entry.options) == (0.5, {"name": 0.5, "agent": False})
    assert study.models["010"].personas is None


def test_command_line_override_survives_name_restoration(tmp_path):
    text = "models: {m: {engine: rule, name: keep, events: [{at: 1, flip: [001, 010]}]}}\niterations: 3\n"
    (path := tmp_path / "study.yaml").write_text(text)
    merged = yaml.safe_load(text) | {"iterations": 5}
    merged["models"]["m"]["name"] = "negative"
    study = load_study(ROOT / "config.yaml", merged, [path])
    assert (study.iterations, study.models["m"].name) == (5, "negative")
    assert study.models["m"].events[0].flip == ("001", "010")


def test_entry_replaces_default_whose_name_differs_in_case():
    config = {"models": {"SmolLM2-360M": {"engine": "rule", "name": "keep"}}}
    assert "smollm2-360m" not in load_study(ROOT / "config.yaml", config).models
    with pytest.raises(StudyError, match="smollm2-360m"):
        load_study(ROOT / "config.yaml", config | {"grid": {"model": "smollm2-360m"}})
