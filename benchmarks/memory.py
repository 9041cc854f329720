"""How often the right memory is among the first five, and how soon, in a generated month. Prints Markdown tables."""

import argparse
import json
import re
import statistics
import sys
import tempfile
import time
from dataclasses import replace
from pathlib import Path

from month import NOW, crowded, fill
from workshop import Table

from llmcam.base.store import Store
from llmcam.memory.embeddings import LocalEmbedder
from llmcam.memory.journal.journal import Journal
from llmcam.memory.journal.memories import Filter
from llmcam.memory.journal.retrieval import Retriever, Weights, embed_missing

SHARE, SECONDS = 0.9, 0.2  # The targets
DATA = Path(__file__).parent / "data"
SETS = {
    name: [json.loads(line) for line in (DATA / f"memory_{name}.jsonl").read_text("utf-8").splitlines()]
    for name in ("tuning", "untouched")
}
LEFT_OUT = {f"without {term}": replace(Weights(), **{term: 0}) for term in ("recency", "importance", "variety")}
LEFT_OUT["without relevance"] = replace(Weights(), relevance=0)


def month(folder, size, embedder):
    """A journal of `size` memories, all embedded. One that is already in `folder` is used again."""
    journal = Journal(folder / str(size), clock=lambda: NOW)
    if not journal.count():
        fill(journal, size, [question for questions in SETS.values() for question in questions])
    began = time.perf_counter()
    if embedded := embed_missing(Store(journal.folder), embedder, 3600):
        print(f"Embedded {embedded} distinct texts in {time.perf_counter() - began:.0f} s.", file=sys.stderr)
    return journal


def measure(journal, embedder, weights):
    """Whether each question was answered, by set and by what it needs, and the seconds that each search took."""
    cases = [((name, q["needs"]), q["question"], re.escape(q["answer"])) for name in SETS for q in SETS[name]]
    cases += [(("crowded",), question, answer) for question, answer in crowded(journal)]
    retriever = Retriever(Store(journal.folder), embedder)
    retriever.rank("Load the model and the vectors.", 5, Filter(), NOW, weights)
    hits, seconds = {}, []
    for groups, question, answer in cases:
        began = time.perf_counter()
        found = [journal.get(id) for id in retriever.rank(question, 5, Filter(), NOW, weights)]
        seconds.append(time.perf_counter() - began)
        for group in groups:
            hits.setdefault(group, []).append(any(re.fullmatch(answer, memory.text) for memory in found))
    return hits, seconds


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--keep", type=Path, metavar="FOLDER", help="keep the generated journals here, and reuse them")
    with tempfile.TemporaryDirectory() as scratch:
        folder, embedder = parser.parse_args().keep or Path(scratch), LocalEmbedder()
        whole, tenth = month(folder, 100_000, embedder), month(folder, 10_000, embedder)
        runs = [("all three terms", whole, embedder, Weights())]
        runs += [(name, whole, embedder, each) for name, each in LEFT_OUT.items()]
        runs += [("a tenth of the size", tenth, embedder, Weights())]
        runs += [("FTS5 alone", whole, None, Weights())]
        groups = "tuning", "untouched", "recency", "importance", "crowded"
        table, results = Table("The right memory in the first five", "", *groups, "median ms", "slowest ms"), []
        for name, *run in runs:
            results.append(result := measure(*run))
            hits, seconds = result
            shares = [f"{sum(hits[group])}/{len(hits[group])}" for group in groups]
            table.row(name, *shares, round(1000 * statistics.median(seconds)), round(1000 * max(seconds)))
    hits, seconds = results[0]
    targets = {f"{SHARE:.0%} of the {name} questions": statistics.mean(hits[name]) >= SHARE for name in SETS}
    targets[f"every search within {SECONDS * 1000:.0f} ms"] = max(seconds) <= SECONDS
    print("", *(f"- {target}: {table.judge(target, met)}" for target, met in targets.items()), sep="\n")
    return not all(targets.values())


if __name__ == "__main__":
    sys.exit(main())
