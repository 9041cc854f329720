"""Scores the knowledge base's searches and updates: python benchmarks/knowledge.py FILE.jsonl

Each line's note becomes an article. Then every query is searched, and then every correction is made.
"""

import json
import sys
import tempfile
import time
from collections import Counter
from pathlib import Path

from llmcam.memory.knowledge.knowledge import KnowledgeBase
from llmcam.memory.knowledge.search import by_words


def score(path, folder, model=None, show=lambda *what: None):
    """Counts of what went right, and the seconds that each step took in all."""
    cases = [json.loads(line) for line in Path(path).read_text("utf-8").splitlines()]
    knowledge, right, seconds = KnowledgeBase(folder, model=model), Counter(cases=len(cases)), Counter()

    def timed(step, work, *arguments):
        start = time.perf_counter()
        result = work(*arguments)
        result = result if step == "search" else result.result(600)
        seconds[step] += time.perf_counter() - start
        return result

    articles = [timed("create", knowledge.create, case["note"]) for case in cases]
    for case, article in zip(cases, articles, strict=True):
        found = timed("search", knowledge.search, case["query"])
        right["articles"] += article.body == case["note"] and bool(article.keywords) and not article.unchecked
        right["first"] += found[:1] == [article]
        right["first by words alone"] += by_words(articles, case["query"])[:1] == [article]
        show(article.title, article.keywords, case["query"], [one.title for one in found])
    for case, article in zip(cases, articles, strict=True):
        body = timed("update", knowledge.update, article.title, case["correction"]).body
        right["other facts kept"] += all(fact in body for fact in case["kept"])
        right["new fact there"] += case["new"] in body
        right["old fact gone"] += case["old"] not in body
        show(repr(body))
    return right, seconds


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as scratch:
        quiet = "untouched" in sys.argv[1]
        right, seconds = score(sys.argv[1], scratch, show=(lambda *what: None) if quiet else print)
    cases = right.pop("cases")
    print(*(f"{name}: {count} of {cases}" for name, count in right.items()), sep="\n")
    print(*(f"{step}: {total / cases:.1f} s each" for step, total in seconds.items()), sep="\n")
