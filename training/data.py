"""Reads the example files. Their form is in examples/README.md."""

from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path

FOLDER = Path(__file__).with_name("examples")
_WITH_TOOLS = ("Plan", "Plan, no camera", "Change", "Wake", "Chat", "Tools", "Goal", "Revise", "To-do")

Exchange = tuple[str, ...]  # Inputs and answers, in turn


@dataclass(frozen=True)
class Block:
    "Examples that share what is at hand, and the turns before them."

    file: str
    head: tuple[str, ...]
    earlier: tuple[Exchange, ...]
    examples: tuple[Exchange, ...]

    @property
    def task(self) -> str:
        return self.head[0] if self.head else ""

    @property
    def has_tools(self) -> bool:
        return self.task in _WITH_TOOLS


def _exchange(line: str) -> Exchange:
    return tuple(line.replace(" && ", "\n").split(" => "))


def _blocks(file: str, lines: list[str]) -> Iterator[Block]:
    head = tuple(line[2:] for line in lines if line.startswith("# "))
    earlier: list[Exchange] = []
    examples: list[Exchange] = []
    for line in [*lines[len(head) :], "> "]:
        if not line.startswith("> "):
            examples.append(_exchange(line))
            continue
        if examples:
            yield Block(file, head, tuple(earlier), tuple(examples))
        earlier, examples = [*earlier, _exchange(line[2:])], []


def read_blocks(folder: Path = FOLDER) -> list[Block]:
    "All the examples in `folder`."
    texts = {path.name: path.read_text("utf-8") for path in sorted(folder.glob("*.txt"))}
    parts = [(name, part.strip("\n")) for name, text in texts.items() for part in text.split("\n\n")]
    return [block for name, part in parts if part for block in _blocks(name, part.split("\n"))]
