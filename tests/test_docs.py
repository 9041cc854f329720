"""The README and the manual are true: their links lead somewhere, and their examples parse and run."""

import json
import re
import shlex
import subprocess
import sys
from pathlib import Path

import pytest
import typer

from llmcam.app.cli import app
from llmcam.base.settings import config

ROOT = Path(__file__).parent.parent
PAGES = [ROOT / "README.md", ROOT / "CONTRIBUTING.md", *sorted(ROOT.glob("docs/*.md"))]
FENCED = re.compile(r"^```(\w*)\n(.*?)^```", re.M | re.S)


def blocks(page, language):
    return [code for kind, code in FENCED.findall(page.read_text("utf-8")) if kind == language]


def pages(language=None):
    chosen = [page for page in PAGES if language is None or blocks(page, language)]
    return pytest.mark.parametrize("page", chosen, ids=lambda page: page.name)


def anchors(page):
    headings = re.findall(r"^#+ (.*)", FENCED.sub("", page.read_text("utf-8")), re.M)
    return [re.sub(r"[^\w -]", "", heading).lower().replace(" ", "-") for heading in headings]


@pages()
def test_links_lead_somewhere(page):
    for path, anchor in re.findall(r"\]\((?!https?:)([^)#]*)#?([^)]*)\)", page.read_text("utf-8")):
        target = page.parent / path if path else page
        assert target.exists() and (not anchor or anchor in anchors(target)), f"{path}#{anchor}"


def test_the_readme_lists_every_page():
    listed = re.findall(r"^\| \[.*?\]\((.*?)\)", PAGES[0].read_text("utf-8"), re.M)
    assert {ROOT / path for path in listed} >= set(PAGES[2:])


@pages("sh")
def test_commands_are_ones_that_llmcam_takes(page):
    commands = typer.main.get_command(app).commands
    for line in re.findall(r"^llmcam (.*)", "".join(blocks(page, "sh")).replace("\\\n", " "), re.M):
        name, *arguments = shlex.split(line, comments=True)
        assert commands[name].make_context(name, arguments).args == []


@pages("toml")
def test_settings_are_ones_that_llmcam_takes(page, tmp_path, monkeypatch):
    for number, code in enumerate(blocks(page, "toml")):
        (path := tmp_path / f"{number}.toml").write_text(code, "utf-8")
        monkeypatch.setenv("LLMCAM_CONFIG", str(path))
        assert config().model_fields_set


@pages("json")
def test_json_is_json(page):
    assert all(json.loads(code) for code in blocks(page, "json"))


@pytest.mark.full
@pages("python")
def test_python_runs_as_written(page, tmp_path, monkeypatch):
    monkeypatch.delenv("LLMCAM_EMBEDDINGS")
    (script := tmp_path / "example.py").write_text("\n".join(blocks(page, "python")), "utf-8")
    ran = subprocess.run(
        [sys.executable, script], cwd=tmp_path, input="\n", text=True, capture_output=True, timeout=900
    )
    print(ran.stdout)
    assert ran.returncode == 0 and "Traceback" not in ran.stderr, ran.stderr
