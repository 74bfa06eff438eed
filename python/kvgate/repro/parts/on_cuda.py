"""Memory on the GPU."""

from typing import Any

import torch


def repro_memory(data: bytes, case: Any, library: Any) -> Any:
    return torch.frombuffer(bytearray(data), dtype=torch.uint8).cuda()


def repro_wait() -> None:
    torch.cuda.synchronize()
