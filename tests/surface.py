"""Describes the public interface, a line for each thing. `python tests/surface.py` renews `data/surface.txt`."""

import ast
import importlib
import inspect
import os
import re
import tempfile
import textwrap
from pathlib import Path
from typing import get_args, get_origin

import typer
from pydantic import BaseModel

import llmcam
from llmcam.agents.chat.tools import builtin_tools
from llmcam.agents.watch.triggers import CameraPlan
from llmcam.app.cli import app
from llmcam.app.web.api import api
from llmcam.base.settings_schema import Config

PINNED = Path(__file__).with_name("data") / "surface.txt"
MODULES = {
    "llmcam": None,  # All that it exports
    "llmcam.agents.trees": None,
    "llmcam.core.notification": None,
    "llmcam.core.fn_to_schema": ["function_schema"],
    "llmcam.core.fc": ["form_msg", "form_msgs", "print_msgs", "complete"],
}
RETURNED = {  # Users are handed these. Their members are promised, but not their constructors or their homes.
    "llmcam.core.reports": ["Planned", "Declined", "Passed", "Status", "Stopped"],
    "llmcam.vision.scene": ["Scene", "Thing"],
    "llmcam.memory.journal.memories": ["Memory"],
    "llmcam.memory.knowledge.articles": ["Article"],
}
NEVER_MADE = {"Watch", "Routine", "Sighting", "LLMCamError"}  # Only their members are promised
ONLY_MADE = {"Frames", "Ask", "Use", "WaitFor", "Look", "Notify"}  # Only their constructors are


def signature(function):
    """Its parameters, without their types, and with only those defaults that are plain values."""

    def bare(parameter):
        default = parameter.default
        plain = default is parameter.empty or isinstance(default, str | int | float | tuple | None)
        return parameter.replace(annotation=parameter.empty, default=default if plain else ...)

    parameters = [bare(p) for p in inspect.signature(function).parameters.values() if p.name not in ("self", "cls")]
    return str(inspect.Signature(parameters)).replace("Ellipsis", "...")


def attributes(cls):
    for node in ast.walk(ast.parse(textwrap.dedent(inspect.getsource(cls)))):
        if isinstance(node, ast.Attribute) and isinstance(node.ctx, ast.Store) and ast.unparse(node.value) == "self":
            yield node.attr


def members(name, cls):
    ours = [base for base in cls.__mro__ if base.__module__.startswith("llmcam")]
    found = {each for base in ours for each in (*vars(base), *inspect.get_annotations(base), *attributes(base))}
    for member in sorted(found):
        if not member.startswith("_") or member in ("__call__", "__enter__", "__iter__"):
            value = getattr(cls, member, None)
            yield f"{name}.{member}{signature(value) if callable(value) else ''}"


def python():
    for path, names in MODULES.items():
        module = importlib.import_module(path)
        for name in sorted(names or module.__all__):
            value = getattr(module, name)
            yield f"{path}.{name}{signature(value) if callable(value) and name not in NEVER_MADE else ''}"
            if inspect.isclass(value) and name not in ONLY_MADE:
                yield from members(f"{path}.{name}", value)
    for path, names in RETURNED.items():
        for name in names:
            yield from members(name, getattr(importlib.import_module(path), name))


def commands():
    for name, command in sorted(typer.main.get_command(app).commands.items()):
        for each in command.params:
            default = "" if each.default in (None, False) else f" = {each.default}"
            yield f"llmcam {name} {'/'.join(each.opts + each.secondary_opts)}{default}"


def fields(schema):
    required = schema.get("required", ())
    return ", ".join(name + "?" * (name not in required) for name in schema.get("properties", ()))


def routes(assistant):
    spec = api(assistant).openapi()

    def bodies(part):
        names = re.findall(r"schemas/(\w+)", str(part))
        return "".join(f" {{{fields(spec['components']['schemas'][name])}}}" for name in names)

    for path, methods in sorted(spec["paths"].items()):
        for method, route in sorted(methods.items()):
            query = "".join(f" ?{p['name']}" for p in route.get("parameters", ()) if p["in"] == "query")
            status, answer = min(route["responses"].items())
            yield f"{method.upper()} {path}{query}{bodies(route.get('requestBody'))} -> {status}{bodies(answer)}"


def tools(assistant):
    return sorted(
        f"mcp {tool.name}({fields(tool['function']['parameters'])})" for tool in builtin_tools(assistant.service)
    )


def settings(table=Config, above=""):
    def tables(annotation):
        if inspect.isclass(annotation) and issubclass(annotation, BaseModel):
            yield annotation
        for each in get_args(annotation):
            yield from tables(each)

    for key, field in table.model_fields.items():
        key = above + key + ".NAME" * (get_origin(field.annotation) is dict)
        inner = next(tables(field.annotation), None)
        yield from settings(inner, f"{key}.") if inner else [f"setting {key}"]


def plan_fields():
    schema = CameraPlan.model_json_schema()
    for part, each in ("plan", schema), *((name.removeprefix("Camera"), x) for name, x in schema["$defs"].items()):
        yield from (f"wait_for {part.lower()}.{name}" for name in each.get("properties", ()))


def surface():
    with llmcam.Assistant({"porch": "demo"}, model=llmcam.ScriptedModel()) as assistant:
        return [*python(), *commands(), *routes(assistant), *tools(assistant), *settings(), *plan_fields()]


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as os.environ["LLMCAM_HOME"]:
        PINNED.write_text("\n".join(surface()) + "\n", "utf-8")
