"""Holds every example to the product's own grammar and schemas: `python -m training.check`."""

import difflib
import json
import os
import re
import sys
import tempfile
from collections.abc import Iterable, Iterator
from datetime import datetime
from functools import cache
from pathlib import Path
from typing import Any
from unittest.mock import patch

from llguidance import LLMatcher, LLTokenizer

from llmcam.agents.chat.goal_plans import goal_tools
from llmcam.agents.chat.service import Service
from llmcam.agents.chat.tools import builtin_tools
from llmcam.agents.watch.triggers import CameraPlan
from llmcam.agents.work.attempts import Attempt
from llmcam.base.errors import LLMCamError
from llmcam.base.times import coming, interval
from llmcam.core.agent import Agent
from llmcam.core.fn_to_schema import Tool, function_schema
from llmcam.core.reading import decline_tool, tool_choices, wait_for_tool
from llmcam.llm.local.formats import ShortFormat, as_answer
from llmcam.llm.local.notation import read_plan
from llmcam.llm.model import Prompt
from llmcam.llm.scripted import ScriptedModel
from training.data import Block, read_blocks

_TYPES = {"str": "string", "int": "integer", "float": "number", "bool": "boolean", "dict": "object"}


def _schema(kind: str) -> dict[str, Any]:
    if kind.startswith("list["):
        return {"type": "array", "items": _schema(kind[5:-1])}
    return {"type": _TYPES[kind]} if kind in _TYPES else {"enum": [json.loads(each) for each in kind.split("|")]}


def _function(line: str) -> Tool | None:
    "The user's function that a line of a block's head describes."
    if not (found := re.match(r"(\w+)\((.*?)\)( |$)", line)):
        return None
    typed = [each.split(": ") for each in found[2].split(", ") if each]
    properties = {name.rstrip("?"): _schema(kind) for name, kind in typed}
    parameters = {"type": "object", "properties": properties, "required": [n for n, _ in typed if n in properties]}
    return Tool({"name": found[1], "parameters": parameters}, lambda **_: None)


def _notify(msg: str) -> None:
    "Stands for a stream's way to notify."


def _ask_image(question: str) -> None:
    "Stands for a watch's closer look."


@cache
def _own_tools() -> dict[str, list[Tool]]:
    "llmcam's tools for each task. Only their schemas are used, so they are made without a camera."
    no_cameras = patch("llmcam.agents.chat.service.Cameras")
    with tempfile.TemporaryDirectory() as folder, patch.dict(os.environ, LLMCAM_HOME=folder), no_cameras:
        chat = builtin_tools(Service(model=ScriptedModel()))
    *plain, wait_for = Agent([function_schema(_notify).replace(role="notify")], [], model=ScriptedModel()).tools
    on_camera, look = wait_for_tool(CameraPlan), function_schema(_ask_image, name="ask_image")
    tasks = {
        "Plan": [on_camera, decline_tool],
        "Change": [on_camera, decline_tool],
        "Plan, no camera": [*plain, wait_for],
        "Wake": [*plain, on_camera, look],
        "Chat": chat,
        "To-do": [*chat, *Attempt("").endings()],
        "Goal": goal_tools(),
        "Revise": goal_tools(),
    }
    return {task: [tool.replace(role=tool.role or "own") for tool in tools] for task, tools in tasks.items()}


def _offered(block: Block) -> tuple[Prompt, list[Tool]]:
    functions = [tool for line in block.head if (tool := _function(line))]
    cameras = [name for line in block.head if line.startswith("Cameras: ") for name in line[9:].split(", ")]
    choices = {"camera": cameras, **tool_choices(functions)}
    return Prompt("", block.task, choices), [*_own_tools().get(block.task, ()), *functions]


def _check_calls(form: ShortFormat, answer: str, tools: list[Tool]) -> None:
    reply = form.read(answer)
    if not (reply.calls or answer.startswith("say ")):
        raise LLMCamError(reply.content)
    for made in reply.calls:
        arguments = json.loads(made.arguments)
        tool = next(tool for tool in reversed(tools) if tool.name == made.name)
        if made.name == "wait_for":
            CameraPlan(**arguments)
        elif tool.role and "until" in arguments:
            coming(arguments["until"], datetime(2026, 1, 5, 0, 1).astimezone())
        elif tool.role and arguments.get("period", "while I was out") != "while I was out":
            interval(arguments["period"], datetime.now().astimezone(), future=made.name == "during")


def faults(block: Block) -> Iterator[str]:
    "What is wrong with the examples in `block`."
    yield from (f"{each}: an input has no answer" for each in block.examples if len(each) % 2)
    if not block.has_tools:
        return
    system, tools = _offered(block)
    for line in block.head:
        if plan := re.fullmatch(r"(?:Now|\d+ [^:]+): (.*)", line):
            CameraPlan(**read_plan(plan[1], datetime.now().astimezone()))
    form = ShortFormat([{"role": "system", "content": system}, {"role": "user", "content": "words"}], tools)
    matcher = LLMatcher(LLTokenizer("byte"), form.grammar(), log_level=0)
    for exchange in block.examples:
        for answer in exchange[1::2]:
            written, fresh = list(as_answer(answer, True).removesuffix("<|im_end|>").encode()), matcher.deep_copy()
            try:
                if not (fresh.consume_tokens(written) and fresh.is_accepting()):
                    raise LLMCamError(f"the grammar refuses it. {matcher.get_error()}")
                _check_calls(form, answer, tools)
            except (LLMCamError, ValueError) as error:
                yield f"{exchange[0]} => {answer!r}: {error}"


def _words(sentence: str) -> tuple[str, ...]:
    return tuple(re.findall(r"\w+", sentence.lower()))


def near_copies(blocks: Iterable[Block], sentences: Iterable[str]) -> list[str]:
    "The examples' inputs and requests that are one of `sentences`, or nearly, if it has four words or more."
    tests, copies = [(words, set(words)) for words in set(map(_words, sentences)) if len(words) >= 4], []
    for block in blocks:
        requests = [line.removeprefix("Request: ") for line in block.head if line.startswith("Request: ")]
        for text in [*requests, *(exchange[0] for exchange in (*block.earlier, *block.examples))]:
            words = _words(text)
            own = set(words)
            close = (test for test, theirs in tests if len(own & theirs) >= 0.7 * len(theirs))
            copies += [text] * any(difflib.SequenceMatcher(None, words, test).ratio() >= 0.85 for test in close)
    return copies


def sentences_in(*folders: Path) -> Iterator[str]:
    "What users say in the test sets under `folders`."
    for path in (path for folder in folders for path in folder.rglob("*.json*")):
        said = re.findall(
            r'"(?:request|say|wish|text|content|query|note|correction|question)": ("(?:[^"\\]|\\.)*")',
            path.read_text("utf-8"),
        )
        yield from map(json.loads, said)


if __name__ == "__main__":
    found = [f"{block.file}: {fault}" for block in read_blocks() for fault in faults(block)]
    copies = near_copies(read_blocks(), sentences_in(Path("benchmarks/data")))
    print(*found, f"{len(found)} faults, and {len(copies)} near copies of test sentences.", sep="\n")
    sys.exit(bool(found or copies))
