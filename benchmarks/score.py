"""Scores llmcam on a file of cases (.json, with its clips beside it) or of requests (.jsonl)."""

import argparse
import sys
from pathlib import Path

from baselines import baselines
from planned import planned
from reading import score_requests
from scenes import load_cases, score_cases

from llmcam.base.errors import LLMCamError


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("file", type=Path)
    parser.add_argument("--only", metavar="NAME,...", default="", help="run only these cases")
    parser.add_argument("--baselines", action="store_true", help="score the two baselines instead of llmcam")
    parser.add_argument("--planned", action="store_true", help="give llmcam each case's trigger, and use no model")
    options = parser.parse_args()
    if not options.file.is_file():
        raise LLMCamError(f"There is no file {options.file}. Give a .json file of cases or a .jsonl file of requests.")
    if options.file.suffix == ".jsonl":
        if options.only or options.baselines or options.planned:
            raise LLMCamError("--only, --baselines and --planned are for a file of cases. Leave them out.")
        score_requests(options.file)
        return
    cases = load_cases(options.file, [name.strip() for name in options.only.split(",") if name.strip()])
    for job in baselines(cases) if options.baselines else [planned(cases) if options.planned else (cases,)]:
        score_cases(*job)


if __name__ == "__main__":
    try:
        main()
    except LLMCamError as error:
        sys.exit(f"score: {error}")
