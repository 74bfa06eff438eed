"""Attention with a rotation of q before it and a gate after it, and a PyTorch kernel for both."""

import torch

import kvgate


def rotate(q, angle):
    first, second = q.chunk(2, -1)
    cos, sin = angle.cos()[:, :, None], angle.sin()[:, :, None]
    return torch.cat([first * cos - second * sin, first * sin + second * cos], -1)


kvgate.wrap(
    "toy.fused",
    "paged_attention",
    before=rotate,
    after=lambda out, gate: out * gate.sigmoid(),
    tensors={
        "angle": kvgate.Input("fp32", "batch tokens dim/2", uniform=(0, 6)),
        "gate": kvgate.Input("bf16", "batch tokens heads dim"),
    },
    arrays="torch",
)


@kvgate.kernel("toy.fused", device="cpu", arrays="torch", features="fp16")
class Fused:
    def setup(self, bug=""):
        self.bug = bug

    def run(self, q, k_cache, v_cache, page_table, lengths, angle, gate, scale):
        _, page, kv_heads, dim = k_cache.shape
        rotated = rotate(q.float(), -angle if self.bug == "before" else angle)
        out = torch.zeros(q.shape)
        for request, length in enumerate(lengths.tolist()):
            keys = torch.arange(length)
            slots = page_table[request, keys // page].long(), keys % page
            scores = rotated[request, 0].view(kv_heads, -1, dim) @ k_cache[slots].float().permute(
                1, 2, 0
            )
            values = (scale * scores).softmax(-1) @ v_cache[slots].float().transpose(0, 1)
            out[request, 0] = values.reshape(-1, dim)
        return (out * (gate.float() * (1.1 if self.bug == "after" else 1)).sigmoid()).to(q.dtype)
