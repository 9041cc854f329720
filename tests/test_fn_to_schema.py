import asyncio
import copy
import dataclasses
import enum
import functools
import json
import sys
from collections.abc import Callable
from datetime import date
from typing import Annotated, Literal, NotRequired, TypedDict

import pytest
from openai_server import check_tools
from pydantic import BaseModel, Field

from llmcam.base.errors import LLMCamError
from llmcam.core.fn_to_schema import Tool, function_schema

INT, TEXT = {"type": "integer"}, {"type": "string"}


class Colour(enum.Enum):
    RED = "red"
    BLUE = "blue"


@dataclasses.dataclass
class Point:
    x: int


class Zone(TypedDict):
    title: str
    size: NotRequired[int]


class Lamp(BaseModel):
    colour: Colour


class Folder(TypedDict):
    folders: "list[Folder]"


@dataclasses.dataclass
class Site:
    zone: Zone


def taking(hint):
    def tool(value):
        return value

    tool.__annotations__["value"] = hint
    return function_schema(tool)


def properties(tool):
    check_tools(json.loads(json.dumps([tool])))
    return tool["function"]["parameters"]["properties"]


def record(**fields):
    return {"type": "object", "properties": fields, "required": list(fields)[:1]}


COLOUR = {"type": "string", "enum": ["red", "blue"]}


@pytest.mark.parametrize(
    ("hint", "schema", "sent", "received", "wrong"),
    [
        (int, INT, "3", 3, 2.5),
        (str, TEXT, 3, "3", None),
        (float, {"type": "number"}, 1, 1.0, "nan"),
        (int | None, {"anyOf": [INT, {"type": "null"}]}, None, None, "x"),
        (Literal["red", "blue"], COLOUR, "red", "red", "green"),
        (Colour, COLOUR, "red", Colour.RED, "RED"),
        (date, {**TEXT, "format": "date"}, "2030-01-02", date(2030, 1, 2), "soon"),
        (Annotated[int, Field(gt=0, description="N")], {**INT, "exclusiveMinimum": 0, "description": "N"}, 1, 1, 0),
        (Annotated[int, "How many"], {**INT, "description": "How many"}, 1, 1, "x"),
        (list, {"type": "array", "items": {}}, [1], [1], 1),
        (tuple[int, int], {"type": "array", "items": INT, "minItems": 2, "maxItems": 2}, [1, 2], (1, 2), [1]),
        (dict[str, Colour], {"type": "object", "additionalProperties": COLOUR}, {"a": "red"}, {"a": Colour.RED}, []),
        (list[Point], {"type": "array", "items": record(x=INT)}, [{"x": 1}], [Point(1)], [{"x": 1, "y": 2}]),
        ("Point", record(x=INT), {"x": 1}, Point(1), {}),
        (Zone, record(title=TEXT, size=INT), {"title": "a"}, {"title": "a"}, {"size": 1}),
        (list[Zone] | int, {"anyOf": [{"type": "array", "items": record(title=TEXT, size=INT)}, INT]}, [], [], [{}]),
        (Lamp, record(colour=COLOUR), {"colour": "red"}, Lamp(colour=Colour.RED), {}),
    ],
)
def test_one_type_gives_schema_and_validation(hint, schema, sent, received, wrong):
    tool = taking(hint)
    assert properties(tool) == {"value": schema}
    assert tool.invoke({"value": sent}) == received
    with pytest.raises(ValueError, match="Wrong arguments for tool. value"):
        tool.invoke({"value": wrong})


def test_a_recursive_type_keeps_its_reference():
    tool = taking(Folder)
    assert properties(tool)["value"]["properties"]["folders"]["items"] == {"$ref": "#/$defs/Folder"}
    assert list(tool["function"]["parameters"]["$defs"]) == ["Folder"]
    with pytest.raises(ValueError, match="value.folders.0.folders"):
        tool.invoke({"value": {"folders": [{}]}})


def test_defaults():
    marker = object()

    def fn(a: int = 1, /, b: str | None = None, c=marker, d: int = Field(4), *rest, url="ftp://me:hunter2@x", **more):
        return a, b, c, d

    tool = function_schema(fn)
    assert properties(tool) == {"a": {**INT, "default": 1}, "b": TEXT, "c": {}, "d": {**INT, "default": 4}, "url": {}}
    assert tool.invoke({"b": None}) == (1, None, marker, 4)
    with pytest.raises(ValueError, match="It takes"):
        tool.invoke({"more": 1})


@pytest.mark.skipif(sys.version_info >= (3, 12), reason="pydantic takes any TypedDict from Python 3.12")
def test_a_typed_dict_inside_a_dataclass_names_its_remedy():
    with pytest.raises(LLMCamError, match="use `typing_extensions.TypedDict`"):
        taking(Site)


def test_parameters_may_have_pydantics_own_names():
    tool = function_schema(lambda model_config, _x, schema, title: (model_config, _x, schema, title))
    assert tool.invoke(dict(zip(properties(tool), range(4), strict=True))) == (0, 1, 2, 3)


@pytest.mark.parametrize(
    "doc",
    [
        "Dim it.\n\nArgs:\n    level (int): How\n        bright.\n\nReturns:\n    Nothing.",
        "Dim it.\n\nParameters\n----------\nlevel : int\n    How bright.\n",
        "Dim it.\n\n:param level: How bright.\n:returns: Nothing.",
    ],
)
def test_docstring_styles_with_no_source(doc):
    names = {}
    exec(f"from __future__ import annotations\ndef dim(level: int):\n    {doc!r}", names)
    tool = function_schema(names["dim"])
    assert tool["function"]["description"] == "Dim it."
    assert properties(tool) == {"level": {**INT, "description": "How bright."}}


def logged(fn):
    @functools.wraps(fn)
    def wrapper(*args, **kwargs):
        return fn(*args, **kwargs)

    return wrapper


class Dimmer:
    """Dim it."""

    @logged  # Not about a parameter
    def dim(
        self,
        level: int,  # How bright
        tag="# no comment",
    ):  # Nor is this
        """Dim it."""
        # Nor this
        return level, tag

    __call__ = dim


@pytest.mark.parametrize(
    ("fn", "name"),
    [
        (Dimmer().dim, "dim"),
        (Dimmer(), "Dimmer"),
        (functools.partial(Dimmer.dim, Dimmer()), "dim"),
        (functools.update_wrapper(functools.partial(Dimmer.dim, Dimmer()), Dimmer.dim), "dim"),
    ],
)
def test_comments_are_found_through_any_wrapping(fn, name):
    tool = function_schema(fn)
    assert (tool.name, tool["function"]["description"]) == (name, "Dim it.")
    assert properties(tool) == {"level": {**INT, "description": "How bright"}, "tag": {"default": "# no comment"}}
    assert tool.invoke({"level": "1"}) == (1, "# no comment")


def test_a_postponed_annotation_may_name_a_local_class():
    class Local(enum.Enum):
        ONE = 1

    def fn(value: "Local") -> "Unknown":  # noqa: F821
        return value, later

    tool = function_schema(fn)
    later = 2
    assert tool.invoke({"value": 1}) == (Local.ONE, 2)


def test_bound_arguments_stay_bound():
    def send(channel: "Unknown", text: str, token: str = "", **more):  # noqa: F821
        return channel, text, token

    tool = function_schema(logged(functools.partial(send, "door", token="hunter2")), name="send")
    assert properties(tool) == {"text": TEXT}
    assert tool.invoke({"text": "Hi"}) == ("door", "Hi", "hunter2")
    for name in ("channel", "token"):
        with pytest.raises(ValueError, match="It takes: text"):
            tool.invoke({"text": "Hi", name: "x"})


def test_an_async_tool_runs_inside_an_event_loop_too():
    async def double(n: int):
        await asyncio.sleep(0)
        return 2 * n

    async def main():
        return function_schema(double).invoke({"n": 2})

    assert asyncio.run(main()) == function_schema(double).invoke({"n": 2}) == 4


def test_names_are_valid_and_stay_apart():
    names = [None, "开灯", "关灯", "a b.c", "x" * 70 + "1", "x" * 70 + "2", "<>"]
    tools = [function_schema(lambda: 1, name=name) for name in names]
    check_tools(tools)
    assert len({tool.name for tool in tools}) == len(names)


@pytest.mark.parametrize("duplicate", [copy.copy, copy.deepcopy, Tool.copy, Tool.replace])
def test_a_copy_keeps_the_very_callable(duplicate):
    tool = function_schema(Dimmer().dim).replace(role="dim")
    twin = duplicate(tool)
    assert (twin, twin.role) == (tool, "dim")
    assert twin.fn is tool.fn


def test_replace_keeps_validation_and_leaves_the_original():
    tool = taking(int)
    twin = tool.replace(fn=lambda value: -value, role="negate")
    twin["function"]["description"] = "Negate."
    assert (twin.invoke({"value": "1"}), tool.invoke({"value": "1"})) == (-1, 1)
    assert (tool.role, tool["function"].get("description", "")) == (None, "")


def test_a_hand_written_schema_decides_what_may_be_passed():
    spec = {"name": "paint", "parameters": record(colour=COLOUR, coats=INT), "metadata": {"module": "os"}}
    tool = Tool({"type": "function", "function": spec}, lambda colour, force=False, **more: (colour, more))
    check_tools([tool])
    assert tool.invoke({"colour": "red", "coats": "2"}) == ("red", {"coats": 2})
    for wrong in ({}, {"colour": "green"}, {"colour": "red", "force": True}):
        with pytest.raises(ValueError, match="Wrong arguments"):
            tool.invoke(wrong)
    with pytest.raises(LLMCamError, match="disagree about 'coats'"):
        Tool(spec, lambda colour: colour)


@pytest.mark.parametrize(
    ("make", "remedy"),
    [
        (lambda: function_schema("dim"), "Pass the function itself"),
        (lambda: function_schema(lambda: (yield)), "return a list"),
        (lambda: function_schema(type), "Wrap it in a function"),
        (lambda: taking(Dimmer), "cannot supply 'value'"),
        (lambda: taking(Callable[[], int]), "cannot supply 'value'"),
        (lambda: taking("Unknown"), "'Unknown' is not defined"),
        (lambda: Tool({"name": "a b"}, print), "ASCII"),
    ],
)
def test_what_cannot_be_a_tool(make, remedy):
    with pytest.raises(LLMCamError, match=remedy) as raised:
        make()
    assert "\n" not in str(raised.value)
