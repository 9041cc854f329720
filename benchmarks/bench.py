"""Measures llmcam's speed beside its baselines, and prints Markdown tables. Run it on an otherwise idle machine."""

import argparse
import os
import platform
import sys
import tempfile
from pathlib import Path

from clipping import clips
from cpu import BASELINES, CLIPS, cpu, recall, second_look
from load import load, sweep, thinking, watches
from startup import startup
from workshop import Table, Workshop

from llmcam.base.errors import LLMCamError, suggest
from llmcam.vision.embedding.labels import usual_texts
from llmcam.vision.embedding.model import needed_model

PARTS = {part.__name__: part for part in (cpu, recall, second_look, clips, load, sweep, thinking, watches, startup)}


def some_of(known):
    def parse(text):
        names = [name.strip() for name in text.split(",") if name.strip()]
        for name in names:
            if name not in known:
                raise argparse.ArgumentTypeError(f"There is no {name!r}. {suggest(name, known)}")
        return names

    return {"type": parse, "default": list(known), "metavar": "NAME,...", "help": f"some of {', '.join(known)}"}


def positive(text):
    if int(text) < 1:
        raise argparse.ArgumentTypeError("Give a whole number above 0.")
    return int(text)


def parse_options():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("folder", type=Path, help="holds entry.mp4, idle.mp4 and square.mp4")
    parser.add_argument("--parts", **some_of(PARTS))
    parser.add_argument("--clips", **some_of(CLIPS))
    parser.add_argument("--baselines", **some_of(BASELINES))
    parser.add_argument("--cameras", type=positive, default=24, help="how many play at once")
    parser.add_argument("--seconds", type=positive, help="for a trial: use only this much of each clip")
    parser.add_argument("--reuse", type=Path, metavar="DIR", help="for tuning: keep the baselines' results here")
    return parser.parse_args()


def main():
    options = parse_options()
    with tempfile.TemporaryDirectory() as scratch:
        workshop = Workshop(options.folder, options.reuse or Path(scratch), options.seconds)
        workshop.original("entry")
        usual_texts(model := needed_model())  # What is done only once after installing is not timed
        print(f"{platform.system()} on {platform.machine()}, {os.cpu_count()} cores. The second look is {model.name}.")
        if options.reuse or options.seconds:
            print("A trial: the clips were cut short, or the baselines may be from an earlier run.")
        targets = [target for part in options.parts for target in PARTS[part](workshop, options)]
    if not targets:
        return
    table = Table("Targets", "Target", "Result")
    for target, met in targets:
        table.row(target, table.judge(target, met))


if __name__ == "__main__":
    try:
        main()
    except LLMCamError as error:
        sys.exit(f"bench: {error}")
