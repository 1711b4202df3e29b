"""Possible API keys reach the server, but no file and no console output."""

import os
from unittest.mock import patch

from hypothesis import given, settings
from hypothesis import strategies as st

from social_balance.config import secrets

SECRET = "sk-0123-not-for-any-file"


def test_secrets_reach_no_file_or_console(project, server, served):
    options = {"apiKey": f"{SECRET}-a", "x-api-key": f"{SECRET}-b", "auth": {"access_token": f"{SECRET}-c"}, "top_k": 5}
    served |= {"base_url": server.url.replace("/v1", f"/{SECRET}-d/v1")}
    served["options"] = options | {"logit_bias": {6928: 5, 43324: 5}}
    project.grid["size"], project.config["iterations"] = [4], 1
    server.fault = lambda body: (400, {}, {"error": {"message": f"Not {body} at {served['base_url']}"}})
    output = project.run("cells", "--printshellcmds", fails=True)
    server.fault = lambda body: None
    output += project.run("report", "--printshellcmds") + project.run("status")
    assert all(options.items() <= body.items() for body in server.requests) and f"/{SECRET}-d/v1" in server.paths.pop()
    files = [path for path in project.directory.rglob("*") if path.is_file() and path.name != "study.yaml"]
    assert [path for path in files if SECRET.encode() in path.read_bytes()] == [] and SECRET not in output
    assert '"top_k": 5' in (project.results / "config.json").read_text()
    assert "127.0.0.1" not in (project.results / "report.html").read_text()


@settings(max_examples=20)
@given(
    st.dictionaries(
        st.text("abc_-", min_size=1) | st.sampled_from(["top_p", "max_key", "user"]),
        st.recursive(st.just(SECRET), lambda inner: st.lists(inner, min_size=1) | st.dictionaries(st.just("k"), inner)),
        max_size=4,
    ),
    st.sampled_from(["/v1", f"/{SECRET}", f"/v1?key={SECRET}", f"/api/{SECRET}/v1"]),
)
def test_redact_and_restore_config(options, path):
    model_config = {"name": "m", "options": options, "base_url": f"https://example.org{path}"}
    redacted = secrets.redact_config(model_config)
    assert SECRET not in str(redacted) and secrets.redact_config(redacted) == redacted
    variables = secrets.get_secret_variables([model_config])
    assert SECRET not in str(os.environ)
    with patch.dict(os.environ, variables):
        assert redacted | secrets.restore_secrets(redacted) == model_config
