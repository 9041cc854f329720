"""Scores searches over footage: `python benchmarks/search.py FOLDER [tuning|untouched]`.

FOLDER holds `places/` and `scenes/`. A search is right if its best match is in one of its `windows` of video seconds,
or if it has no window and finds nothing. The searches are model-written, from contact sheets.
"""

import json
import os
import sys
import tempfile
from pathlib import Path

from llmcam.agents.watch.search import search


def score(folder, name):
    cases = [json.loads(line) for line in (Path(__file__).parent / "data" / f"search_{name}.jsonl").open()]
    read, right = set(), {True: [], False: []}
    for case in cases:
        clip = Path(folder) / case["clip"]
        matches = search(case["words"], clip.stem if clip in read else clip)  # Once read, it is on record
        read.add(clip)
        there = bool(case["windows"])
        found = bool(matches) and any(start <= matches[0].t <= end for start, end in case["windows"])
        right[there].append(found if there else not matches)
        if name == "tuning" and not right[there][-1]:
            print(f"Wrong: {case['words']!r} in {clip.name}: {[match.t for match in matches]}")
    for there, words in (True, "Things that are there"), (False, "Things that are not"):
        print(f"{words}: {sum(right[there])} of {len(right[there])}")


if __name__ == "__main__":
    if len(sys.argv) < 2:
        sys.exit(__doc__)
    with tempfile.TemporaryDirectory() as home:
        os.environ["LLMCAM_HOME"] = home
        score(sys.argv[1], sys.argv[2] if sys.argv[2:] else "untouched")
