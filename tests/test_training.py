import random
from pathlib import Path

import pytest
from conftest import SHARED

pytest.importorskip("llguidance")

from training.check import faults, near_copies, sentences_in  # noqa: E402
from training.data import Block, read_blocks  # noqa: E402
from training.packing import groups, tensors  # noqa: E402


def block(*examples, head=("Plan",)):
    return Block("made.txt", head, (), tuple(tuple(each.split(" => ")) for each in examples))


def test_every_example_fits_the_grammar_and_the_schemas():
    assert [fault for each in read_blocks() for fault in faults(each)] == []


@pytest.mark.parametrize(
    "wrong",
    [
        block("a => stays cat"),
        block("a => until appears cat"),
        block("a => appears cat; do ring_bell"),
        block("a => appears cat; stop february 31"),
        block('a => look(camera="attic")', head=("Chat", "Cameras: dock")),
        block('a => how_many(period="whenever")', head=("Chat", "Cameras: dock")),
        block('a => add(a="one")', head=("Tools", "add(a: int) Add.")),
    ],
)
def test_a_wrong_example_is_found(wrong):
    assert len(list(faults(wrong))) == 1


def test_no_example_is_a_near_copy_of_a_test_sentence():
    sentences = [
        *sentences_in(Path(__file__).parent.parent / "benchmarks" / "data", SHARED / "scenes", SHARED / "language")
    ]
    for table in SHARED.glob("language/misread.md"):
        rows = [line.split("|")[1] for line in table.read_text("utf-8").splitlines() if line.startswith("| ")]
        sentences += [each.partition(" (")[0] for row in rows for each in row.split(" / ")]
    assert len(sentences) > 800 and len(near_copies(read_blocks(), sentences)) == 0  # Untouched sentences stay unseen.
    assert near_copies(
        [block("Please ring when the old ferry docks! => appears boat")], ["ring when the old ferry docks"]
    )


def test_packed_examples_see_their_head_and_not_each_other():
    made = block("ab => c", "de => f", head=("Task",))
    [group] = groups(
        made,
        lambda text: list(text.replace("<|im_start|>", "[").replace("<|im_end|>", "]").encode()),
        random.Random(0),
        99,
    )
    row = tensors([group])
    text, last = bytes(row["input_ids"][0].tolist()).decode(), row["attention_mask"][0, 0, -1].tolist()
    assert "".join(letter for letter, seen in zip(text, last, strict=True) if seen) in ("Task[ab]c", "Task[de]f")
    assert sorted(bytes(row["targets"][row["weights"] > 0].tolist())) == sorted(b"c]f]")
    assert row["position_ids"][0].tolist() == [*range(9), *range(4, 9)]
