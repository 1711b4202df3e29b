import json

import pytest
import yaml

from conftest import ROOT
from social_balance.cli import build_config_schema
from social_balance.config.loading import load_study, read_yaml
from social_balance.exceptions import StudyError
from social_balance.workflow.validation import check_study

RULE_ENTRY = "models: {keeper: {engine: rule, name: keep}}\n"


def load_config(text):
    study = load_study(ROOT / "config.yaml", yaml.safe_load(text))
    check_study(study)
    return study


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("iteratons: 3", "unknown key 'iteratons'. Did you mean 'iterations'"),
        ("temperature: 1", "belongs in an entry"),
        ("grid: {mechanism: [homofily]}", "grid.mechanism: 'homofily' is not valid. Did you mean 'homophily'"),
        ("grid: {model: [smollm2-36m]}", "Did you mean 'smollm2-360m'"),
        ("grid: {seed: 10}", r"ambiguous: write \{count: 10\} or \[10\]"),
        ("grid: {seed: {cont: 10}}", "Did you mean 'count'"),
        ("grid: {seed: [1, 1]}", "'1' is listed 2 times"),
        ("grid: {seed: {count: 50000}}", "more than the limit"),
        ("grid: {size: [3.5]}", "grid.size must be an integer from 3 to 1000 or a key of networks, got 3.5"),
        ("grid: {size: [tribe]}", "grid.size must be an integer or a key of networks, got 'tribe'"),
        ("grid: {size: [100]}\niterations: 1000", "the limit is"),
        ("models: {m: {engine: vlm, name: x}}", "Did you mean 'vllm'"),
        ("models: {m: {name: x, promt: llama}}", "models.m: unknown key 'promt'. Did you mean 'prompt'"),
        ("models: {m: {name: x, prompt: lama}}", "Did you mean 'llama'"),
        ("models: {m: {name: ./absent}}", "models.m.name: there is no directory ./absent"),
        (
            "models: {m: {name: x, base_url: 'http://127.0.0.1/v1'}}",
            "unknown key 'base_url'. It does not apply to this engine, only to: openai",
        ),
        ("models: {m: {engine: rule, name: kep}}", "Did you mean 'keep'"),
        ("models: {m: {engine: openai, name: x}}", "models.m.base_url: Field required"),
        ("models: {m: {engine: openai, name: x, base_url: 'http://me:secret@127.0.0.1'}}", "no password"),
        ("models: {m: {engine: openai, name: x, base_url: 'http://127.0.0.1', api_key: secret}}", "api_key_env"),
        (
            "models: {m: {engine: openai, name: x, base_url: 'http://127.0.0.1', api_key_env: sk-secret}}",
            "not be the key",
        ),
        ("models: {m: {engine: mix, agents: [m]}}", "models.m.agents must name an entry that is not a mix, got 'm'"),
        ("models: {m: {name: x, options: {temperature: 1}}}", "set by the entry itself"),
        ("models: {m: {name: x, options: {temperature: null}}}", "a server samples"),
        (
            "models: {m: {name: x, revision: 1.10}}",
            "models.m.revision must be a string, got the number 1.1. Put it in quotes",
        ),
        ("store: $NOT_SET_ANYWHERE/answers", "is not set"),
        ("models: {m: {name: x}, M: {name: y}}", "grid.model: 'm' and 'M' differ only in letter case"),
        ("models: {m: {name: x, vary: {memory: [1]}}, m-1: {name: y}}", "generates the entry 'm-1', which already"),
        ("models: {m: {name: x, vary: {memory: []}}}", "models.m.vary: memory: must have at least one value"),
        ("models: {m: {name: x, judge: n}}", "models.m.judge must name a language model, got 'n'"),
        ("models: {m: {name: x, engine: transformers, options: {a: 1}}}", "'transformers' has no option 'a'"),
        ("networks: {'5': {generate: random, agents: 5}}", "'5' would be read as an agent count"),
        ("corrections: absent.csv", "Cannot read absent.csv"),
        ("grid: {size: [100000]}", "or a key of networks, got 100000."),
        ("grid: {interaction: []}", "grid.interaction must have at least one value"),
        ("models: {../up: {engine: rule, name: keep}}", "starts with a letter or digit, got '../up'"),
    ],
)
def test_error_names_key_and_cause(text, message):
    with pytest.raises(StudyError, match=message) as error:
        load_config(text)
    assert "secret" not in str(error.value)


def test_entry_replaces_default_of_same_name_entirely():
    study = load_config("models: {smollm2-360m: {engine: rule, name: keep}}")
    assert study.models["smollm2-360m"].model_fields_set == {"engine", "name"}
    assert study.grid.size == load_config("{}").grid.size


@pytest.mark.parametrize(
    "models",
    ["{SmolLM2-360M: {name: x}}", "{SmolLM2: {vary: {name: [360M]}}}", "{smollm2: {vary: {name: [360m]}}}"],
)
def test_entry_name_does_not_collide_with_unused_default(models):
    study = load_config(f"models: {models}")
    (model_key,) = study.grid.model
    assert model_key.lower() == "smollm2-360m" and study.models[model_key].name in ("x", "360M", "360m")
    assert list(study.to_dict()["models"]) == [model_key]


@pytest.mark.parametrize(
    ("key", "levels", "expected"),
    [
        ("persona", '"You are kind, and calm."', ["You are kind, and calm."]),
        ("Persona", '["Kind, calm.", "Cross, loud."]', ["Kind, calm.", "Cross, loud."]),
        ("prompt", '"short, plain.yaml"', ["short, plain.yaml"]),
        ("prompt", '"llama, mistral"', ["llama", "mistral"]),
        ("temperature", '"0, 0.5"', [0, 0.5]),
    ],
)
def test_vary_splits_lists_but_not_text_or_paths(tmp_path, monkeypatch, key, levels, expected):
    monkeypatch.chdir(tmp_path)
    (tmp_path / "short, plain.yaml").write_text("instruction: Answer in one word.")
    study = load_config(f"models: {{m: {{name: x, vary: {{{key}: {levels}}}}}}}")
    assert [getattr(study.models[model_key], key.lower()) for model_key in study.grid.model] == expected


def test_models_replace_default_grid_model():
    assert load_config(RULE_ENTRY).grid.model == ["keeper"]


@pytest.mark.parametrize("path", sorted((ROOT / "studies").glob("*.yaml")), ids=lambda path: path.stem)
def test_example_studies_validate_and_match_json_schema(path, monkeypatch):
    import jsonschema

    monkeypatch.chdir(ROOT)
    assert load_config(path.read_text()).list_cells()
    jsonschema.validate(read_yaml(path), json.loads(build_config_schema()))


def test_accept_bom_crlf_mixed_case_and_scalars(project):
    project.config = None
    config_text = "\ufeffGrid:\n  Interaction: Opinion\n  mechanism: [Homophily]\n  size: 3\n  seed: [0]\n"
    (project.directory / "study.yaml").write_bytes(
        (config_text + RULE_ENTRY.replace("keep}", "Keep}")).replace("\n", "\r\n").encode()
    )
    project.simulate()
    assert list(project.read_cells()) == ["keeper/opinion/homophily/3/0"]
    (project.directory / "study.yaml").write_text(
        "grid: {interaction: [opinion], mechanism: [homophily], size: [3], seed: [0]}\n" + RULE_ENTRY
    )
    assert "Nothing to be done" in project.simulate()


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("iterations: 2\niterations: 3", "line 2: duplicate key 'iterations'"),
        ("grid: {size: [2]}", "grid.size must be an integer from 3 to 1000 or a key of networks, got 2."),
    ],
)
def test_snakemake_rejects_invalid_config_before_any_job(project, text, message):
    project.config = None
    (project.directory / "study.yaml").write_text(text)
    output = project.run(fails=True)
    assert message in output and "Traceback" not in output
    assert not project.results.exists()


def test_plan_paper_study_without_importing_engines(project):
    project.config = read_yaml(ROOT / "studies" / "paper.yaml")
    project.env |= {"PYTHONPROFILEIMPORTTIME": "1", "HF_HOME": str(project.directory / "hub")}
    output = project.run("-n", "--resources", "gpu=4")
    assert ["cell", "540"] in [line.split() for line in output.splitlines()]
    imported = {line.split("|")[-1].strip() for line in output.splitlines() if line.startswith("import time")}
    assert "pydantic" in imported
    assert not imported & {"vllm", "torch", "transformers", "huggingface_hub", "openai", "polars", "pyarrow"}
    assert not project.results.exists() and not (project.directory / "hub").exists()
