"""Tensors as PyTorch's."""

from typing import Any

import torch

REPRO_LIBRARY = torch


def repro_view(memory: Any, offset: int, dtype: str, shape: Any, strides: Any) -> Any:
    return memory[offset:].view(getattr(torch, dtype)).as_strided(shape, strides)


def repro_bytes(tensor: Any) -> bytes:
    return bytes(tensor.cpu().flatten().contiguous().clone().view(torch.uint8).tolist())


def repro_on_host(tensor: Any) -> Any:
    return tensor.cpu().numpy()
