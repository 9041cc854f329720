"""Trains the adapter: `make train`. It goes on from its last checkpoint, and uses a GPU where there is one."""

import argparse
import platform
import random
import time
from collections.abc import Sequence
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from typing import Any

import torch
from safetensors.torch import load_file, save_file
from transformers import AutoModelForCausalLM, AutoTokenizer

from llmcam.llm.local.hub import download
from training.data import read_blocks
from training.lora import SCALE, adapt
from training.packing import Group, rows, tensors

_ROWS, _WARMUP, _DECAY, _SAVE_EVERY = 2, 20, 0.6, 25  # Rows in a step; steps; the share of the run; steps


class Trainer:
    "A model with its adapter, and how far the training has come."

    def __init__(self, base: str, folder: Path, start: Path | None = None):
        self.base, self.folder, self.device = base, folder, "cuda" if torch.cuda.is_available() else "cpu"
        source = download(base)
        self.tokenizer = AutoTokenizer.from_pretrained(source)
        self.model = AutoModelForCausalLM.from_pretrained(source, dtype=torch.float32)
        self.weights = adapt(self.model, int8=self.device == "cpu" and platform.machine() in ("x86_64", "AMD64"))
        self.model.to(self.device)
        self.optimizer = torch.optim.AdamW(self.weights.values(), betas=(0.9, 0.98), weight_decay=0, fused=True)
        self.epoch = self.step = 0
        if (path := folder / "checkpoint.pt").is_file():
            saved = torch.load(path, map_location=self.device)
            self.model.load_state_dict(saved["weights"], strict=False)
            self.optimizer.load_state_dict(saved["optimizer"])
            self.epoch, self.step = saved["position"]
        elif start:
            for name, weight in load_file(start).items():
                self.weights[name].data.copy_(weight.float() / SCALE**0.5)

    def gradients(self, row: list[Group]) -> tuple[float, Any]:
        "The loss on the answers in `row`, and its gradients."
        inputs = {name: values.to(self.device) for name, values in tensors(row).items()}
        targets, weights = inputs.pop("targets"), inputs.pop("weights")
        learnt = weights > 0
        states = self.model.model(**inputs, use_cache=False).last_hidden_state[0, learnt]
        losses = torch.nn.functional.cross_entropy(self.model.lm_head(states), targets[learnt], reduction="none")
        loss = losses @ weights[learnt] / 25  # About the weight of a row
        return loss.item(), torch.autograd.grad(loss, list(self.weights.values()))

    def learn(self, batch: list[list[Group]], rate: float, pool: ThreadPoolExecutor) -> float:
        "Take one step, with a thread for each row. Returns the loss."
        losses, gradients = zip(*pool.map(self.gradients, batch), strict=True)
        for weight, *parts in zip(self.weights.values(), *gradients, strict=True):
            weight.grad = sum(parts[1:], parts[0]).contiguous()
        torch.nn.utils.clip_grad_norm_(self.weights.values(), 1.0)
        self.optimizer.param_groups[0]["lr"] = rate
        self.optimizer.step()
        return sum(losses) / len(losses)

    def save(self) -> None:
        "Write the checkpoint, and the adapter as it would ship."
        self.folder.mkdir(parents=True, exist_ok=True)
        weights = {name: weight.detach() for name, weight in self.weights.items()}
        state = {"weights": weights, "optimizer": self.optimizer.state_dict(), "position": (self.epoch, self.step)}
        torch.save(state, partial := self.folder / "checkpoint.partial")
        partial.replace(self.folder / "checkpoint.pt")
        halves = {name: (weight * SCALE**0.5).half().cpu() for name, weight in weights.items()}
        save_file(halves, self.folder / "adapter.safetensors", {"base": self.base})


def train(trainer: Trainer, epochs: float, rate: float, new: Sequence[str] = (), replay: float = 1) -> None:
    "Go on to the end. The rate rises, holds, and then falls to nothing."
    pool, losses, began = ThreadPoolExecutor(_ROWS), [], time.monotonic()
    while trainer.epoch < epochs:
        rng, blocks = random.Random(f"{trainer.epoch} {list(new)}"), read_blocks()
        packed = rows(blocks, trainer.tokenizer.encode, rng, lambda block: 1 if block.file in new else replay)
        steps = len(packed) // _ROWS
        print(f"Epoch {trainer.epoch + 1}: {sum(len(group) for row in packed for group in row)} tokens", flush=True)
        while trainer.step < steps and (done := (trainer.epoch + trainer.step / steps) / epochs) < 1:
            share = min(1, (trainer.epoch * steps + trainer.step + 1) / _WARMUP, (1 - done) / _DECAY)
            losses.append(trainer.learn(packed[trainer.step * _ROWS :][:_ROWS], rate * share, pool))
            trainer.step += 1
            if trainer.step % _SAVE_EVERY == 0:
                trainer.save()
                loss, minutes = sum(losses[-_SAVE_EVERY:]) / len(losses[-_SAVE_EVERY:]), (time.monotonic() - began) / 60
                print(
                    f"step {trainer.step} of {steps}, {done:.0%} done, loss {loss:.3f}, {minutes:.1f} min", flush=True
                )
        if trainer.step < steps:
            break
        trainer.epoch, trainer.step = trainer.epoch + 1, 0
    trainer.save()


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--base", default="HuggingFaceTB/SmolLM2-1.7B-Instruct", help="a SmolLM2 model")
    parser.add_argument("--epochs", type=float, default=1)
    parser.add_argument("--rate", type=float, default=5e-4)
    parser.add_argument("--folder", type=Path, default=Path("training/run"), help="for the checkpoint and the adapter")
    parser.add_argument("--start", type=Path, help="an adapter to train further")
    parser.add_argument("--new", nargs="+", default=[], metavar="NAME", help="example files to show whole")
    parser.add_argument("--replay", type=float, default=1, help="the share of the other files to show in an epoch")
    options = parser.parse_args()
    torch.manual_seed(0)
    torch.set_num_threads(max(1, torch.get_num_threads() // _ROWS))
    trainer = Trainer(options.base, options.folder, options.start)
    train(trainer, options.epochs, options.rate, options.new, options.replay)
    print(f"The adapter is {options.folder / 'adapter.safetensors'}. training/README.md says how to try and ship it.")


if __name__ == "__main__":
    main()
