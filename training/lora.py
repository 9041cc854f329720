"""Low-rank adapters on a frozen model, whose own products run in 8 bits on a CPU."""

import warnings
from typing import Any

import torch
from torch import Tensor, nn

RANK, SCALE = 16, 2.0

# Activations have a few very large channels. A Hadamard rotation spreads them out, so that 8 bits are enough.
_ROTATION = torch.ones(1, 1)
for _ in range(6):
    _ROTATION = torch.kron(_ROTATION, torch.tensor([[1.0, 1.0], [1.0, -1.0]]) / 2**0.5)


def _rotated(rows: Tensor) -> Tensor:
    return (rows.reshape(-1, len(_ROTATION)) @ _ROTATION).view(rows.shape)


# torch's plain 8-bit product is twice as fast as its quantised layer with these instructions, and very slow without.
_VNNI = torch.cpu.get_capabilities().get("avx512_vnni", False)


def _packed(weight: Tensor) -> Any:
    weight = _rotated(weight)
    scales, zeros = weight.abs().amax(1) / 127 + 1e-12, torch.zeros(len(weight), dtype=torch.long)
    if _VNNI:
        return (weight / scales[:, None]).round_().to(torch.int8).T, scales
    with warnings.catch_warnings(action="ignore"):
        return torch.ops.quantized.linear_prepack(torch.quantize_per_channel(weight, scales, zeros, 0, torch.qint8))


def _product(rows: Tensor, packed: Any) -> Tensor:
    rows = _rotated(rows)
    steps = rows.abs().amax(-1, keepdim=True) / 127 + 1e-20
    rows.div_(steps)
    if not _VNNI:
        return torch.ops.quantized.linear_dynamic(rows, packed, True).mul_(steps)
    sums = torch._int_mm(rows.round_().to(torch.int8).flatten(0, -2), packed[0])
    return sums.float().mul_(packed[1]).unflatten(0, rows.shape[:-1]).mul_(steps)


class _Int8Product(torch.autograd.Function):
    @staticmethod
    def forward(context: Any, rows: Tensor, forward: Any, backward: Any) -> Tensor:
        context.packed = backward
        return _product(rows, forward)

    @staticmethod
    def backward(context: Any, gradient: Tensor) -> tuple[Tensor, None, None]:
        return _product(gradient, context.packed), None, None


class Int8Linear(nn.Module):
    "A frozen linear layer, about twice as fast as in 32 bits."

    def __init__(self, layer: nn.Linear):
        super().__init__()
        self.packed = _packed(layer.weight), _packed(layer.weight.T)

    def forward(self, rows: Tensor) -> Tensor:
        return _Int8Product.apply(rows, *self.packed)


class Adapted(nn.Module):
    "A frozen linear layer, plus a product of two thin matrices that is trained."

    def __init__(self, layer: nn.Linear, int8: bool):
        super().__init__()
        self.frozen = Int8Linear(layer) if int8 else layer
        self.down = nn.Parameter(nn.Linear(layer.in_features, RANK).weight.detach())
        self.up = nn.Parameter(torch.zeros(layer.out_features, RANK))

    def forward(self, rows: Tensor) -> Tensor:
        return self.frozen(rows) + (rows @ self.down.T * SCALE) @ self.up.T


def adapt(model: Any, int8: bool) -> dict[str, nn.Parameter]:
    "Freeze `model`, and put an adapter on the linear layers of its upper blocks. Returns what to train, by name."
    model.requires_grad_(False)
    blocks = model.model.layers
    for depth, block in enumerate(blocks):
        for name, layer in list(block.named_modules()):
            if not isinstance(layer, nn.Linear):
                continue
            if depth >= len(blocks) // 4:  # The lowest quarter then needs no backward pass.
                block.set_submodule(name, Adapted(layer, int8))
            elif int8:
                block.set_submodule(name, Int8Linear(layer))
    if int8:
        model.lm_head = Int8Linear(model.lm_head)
    return {name: weight for name, weight in model.named_parameters() if weight.requires_grad}
