"""Packs examples into rows of tokens, in which a block's head is read once for several examples."""

import random
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass

import torch

from llmcam.llm.local.formats import as_answer, as_input
from training.data import Block, Exchange

Encode = Callable[[str], list[int]]
Tokens = list[tuple[int, float]]  # Each token, with its weight in the loss


@dataclass(frozen=True)
class Group:
    "A shared beginning, and examples that each go on from it."

    head: Tokens
    examples: list[Tokens]

    def __len__(self) -> int:
        return len(self.head) + sum(len(example) - 1 for example in self.examples)  # The last token is only predicted.


def _tokens(exchange: Exchange, tools: bool, encode: Encode) -> Tokens:
    tokens: Tokens = []
    for at, text in enumerate(exchange):
        ids = encode(as_answer(text, tools) if at % 2 else as_input(text))
        tokens += [(id, at % 2 * len(ids) ** -0.5) for id in ids]  # A long answer does not drown a short decision.
    return tokens


def groups(block: Block, encode: Encode, rng: random.Random, size: int) -> Iterator[Group]:
    "The block in parts: large enough to pay for its head, and small enough that a step sees many tasks."
    earlier = [id for turn in block.earlier[-2:] for id, _ in _tokens(turn, block.has_tools, encode)]
    group = Group([(id, 0.0) for id in encode("\n".join(block.head)) + earlier], [])
    for exchange in rng.sample(block.examples, len(block.examples)):
        example = _tokens(exchange, block.has_tools, encode)
        if group.examples and (len(group) > 8 * len(group.head) or len(group) + len(example) > size):
            yield group
            group = Group(group.head, [])
        group.examples.append(example)
    yield group


def rows(
    blocks: Sequence[Block], encode: Encode, rng: random.Random, share: Callable[[Block], float], size: int = 288
) -> list[list[Group]]:
    "One epoch with that `share` of each block, shuffled, as rows of about `size` tokens."
    parts = [group for block in blocks for group in groups(block, encode, rng, size) if rng.random() < share(block)]
    packed: list[list[Group]] = []
    for group in rng.sample(parts, len(parts)):
        if row := next((row for row in packed[-20:] if sum(map(len, row)) + len(group) <= size), None):
            row.append(group)
        else:
            packed.append([group])
    return packed


def tensors(row: Sequence[Group]) -> dict[str, torch.Tensor]:
    "The model's inputs for `row`, with each token's target and weight. An example sees its head and itself."
    table, branch = [], 0
    for number, group in enumerate(row):
        table += [(id, 0, 0.0, at, number, 0) for at, (id, _) in enumerate(group.head)]
        for example in group.examples:
            branch += 1
            steps = enumerate(zip(example, example[1:], strict=False), len(group.head))
            table += [(id, target, weight, at, number, branch) for at, ((id, _), (target, weight)) in steps]
    ids, targets, weights, positions, owners, branches = map(torch.tensor, zip(*table, strict=True))
    sees = ((owners[:, None] == owners) & ((branches[:, None] == branches) | (branches == 0))).tril()
    inputs = {"input_ids": ids[None], "position_ids": positions[None], "attention_mask": sees[None, None]}
    return inputs | {"targets": targets, "weights": weights}
