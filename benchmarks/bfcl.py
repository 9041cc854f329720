"""Scores calls of other people's tools, on cases from the Berkeley Function Calling Leaderboard. Prints totals only."""

import argparse
import json
from collections import defaultdict
from pathlib import Path

from llmcam.llm.choose import choose_model
from llmcam.llm.model import ModelError

TYPES = {"dict": "object", "float": "number", "tuple": "array", "any": "string"}


def schema(spec):
    """`spec` with JSON's names for its types."""
    spec = dict(spec)
    if "type" in spec:
        spec["type"] = TYPES.get(spec["type"], spec["type"])
    if "items" in spec:
        spec["items"] = schema(spec["items"])
    if "properties" in spec:
        spec["properties"] = {name: schema(inner) for name, inner in spec["properties"].items()}
    return spec


def tool(function):
    changes = {"name": function["name"].replace(".", "_"), "parameters": schema(function["parameters"])}
    return {"type": "function", "function": function | changes}


def same(got, wanted):
    """A wanted dict lists the acceptable values of each key, where "" means that it may be absent."""
    if isinstance(wanted, dict):
        return (
            isinstance(got, dict)
            and got.keys() <= wanted.keys()
            and all(any(same(got[k], v) for v in fine) if k in got else "" in fine for k, fine in wanted.items())
        )
    if isinstance(wanted, list):
        return isinstance(got, list) and len(got) == len(wanted) and all(map(same, got, wanted))
    if isinstance(wanted, str):
        return isinstance(got, str) and "".join(got.casefold().split()) == "".join(wanted.casefold().split())
    return got == wanted and isinstance(got, bool) == isinstance(wanted, bool)


def right(case, model):
    try:
        reply = model.reply(case["question"][0], [tool(function) for function in case["function"]])
        calls = [(call.name, json.loads(call.arguments)) for call in reply.calls]
    except (ModelError, json.JSONDecodeError):
        return False
    wanted = [(name.replace(".", "_"), fine) for answer in case["ground_truth"] or () for name, fine in answer.items()]
    return len(calls) == len(wanted) and all(
        any(called == name and same(arguments, fine) for called, arguments in calls) for name, fine in wanted
    )


def main(path, every, model):
    scores = defaultdict(list)
    for case in map(json.loads, path.read_text(encoding="utf-8").splitlines()[::every]):
        scores[case["id"].rpartition("_")[0]].append(right(case, model))
    for category, rights in {"total": sum(scores.values(), []), **scores}.items():
        print(f"{category}: {sum(rights)} of {len(rights)}")


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("file", type=Path)
    parser.add_argument("--every", type=int, default=1, metavar="N", help="score only every Nth case")
    arguments = parser.parse_args()
    main(arguments.file, arguments.every, choose_model())
