"""The base install: every package that only an extra brings is hidden from a fresh interpreter."""

import json
import subprocess
import sys
from importlib import metadata

import pytest
from fakes import dutiful
from packaging.requirements import Requirement
from packaging.utils import canonicalize_name

from llmcam import LLMCamError
from llmcam.base.errors import need


def base_packages():
    seen, wanted = set(), [("llmcam", "")]
    while wanted:
        name, extra = pair = wanted.pop()
        if pair not in seen:
            seen.add(pair)
            for needed in map(Requirement, metadata.requires(name) or ()):
                if not needed.marker or needed.marker.evaluate({"extra": extra}):
                    wanted += [(canonicalize_name(needed.name), extra) for extra in ("", *needed.extras)]
    return {name for name, _ in seen}


@pytest.fixture(scope="module")
def bare():
    """`bare(*arguments)` runs the command line as the base install would."""
    base = base_packages()
    owners = metadata.packages_distributions()
    hidden = [module for module, names in owners.items() if not base & set(map(canonicalize_name, names))]
    hidden = [module for module in hidden if module not in sys.stdlib_module_names]
    assert "llguidance" in hidden or "llguidance" not in owners
    code = f"import sys; sys.modules |= dict.fromkeys({hidden}); from llmcam.app.cli import main; main()"
    return lambda *words: subprocess.run(
        [sys.executable, "-c", code, *words], capture_output=True, text=True, timeout=600
    )


@pytest.mark.full
def test_a_hosted_model_needs_no_extra(bare, serve_model):
    serve_model(dutiful(max_notifications=1))
    result = bare("watch", "Tell me about a visitor.", "--camera", "demo", "--json")
    kinds = [json.loads(line)["type"] for line in result.stdout.splitlines()]
    assert (result.returncode, kinds) == (0, ["plan", "notification", "stopped"]), result.stderr


@pytest.mark.parametrize(
    ("words", "says"),
    [
        (["watch", "Cats.", "--camera", "demo", "--dry-run"], ["OPENAI_API_KEY", "[local]", '"transformers>=']),
        (["demo"], ["OPENAI_API_KEY", "[local]"]),
        (["serve", "--camera", "demo"], ["[web]", '"fastapi>=']),
        (["mcp", "--camera", "demo"], ["[mcp]", 'install "mcp']),
    ],
)
def test_a_missing_extra_is_one_line_that_installs_no_llmcam(bare, words, says):
    result = bare(*words)
    [line] = result.stderr.splitlines()
    assert result.returncode == 1 and all(part in line for part in says)
    assert line.endswith('"`.') and "llmcam" not in line.partition("pip install")[2]


def test_an_uninstalled_checkout_is_sent_to_its_folder(monkeypatch):
    def absent(name):
        raise metadata.PackageNotFoundError(name)

    monkeypatch.setattr(metadata, "requires", absent)
    with pytest.raises(LLMCamError, match=r'folder, run .* -m pip install "\.\[web\]"'):
        need("no_such_package", "web")
