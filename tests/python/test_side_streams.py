"""`bench` on PyTorch kernels that use a stream of their own. This needs a GPU."""

import pytest

pytestmark = pytest.mark.gpu

CASE = "paged_attention/batch=2,len=64,heads=2,kv_heads=2,dim=64"
# Its requests are equally long and fill their pages, so that it need not wait for the device.
KERNEL = """
import torch

side = torch.cuda.Stream()

def decode(q, k_cache, v_cache, block_table, seq_lens, scale):
    main = torch.cuda.current_stream()
    {before}
    with {enter}:
        k, v = (cache[block_table[:, :4]].flatten(1, 2).float() for cache in (k_cache, v_cache))
        weights = (scale * (q.float()[:, None] * k).sum(-1, keepdim=True)).softmax(1)
        out = (weights * v).sum(1).to(q.dtype)
    {after}
    return out

@kvgate.kernel("paged_attention")
def decorated(q, k_cache, v_cache, page_table, lengths, scale):
    return decode(q[:, 0], k_cache, v_cache, page_table, lengths, scale)[:, None]
"""
FORK, JOIN = "side.wait_stream(main)", "main.wait_stream(side)"


@pytest.mark.parametrize(
    ("name", "before", "enter", "after"),
    [
        ("decode", FORK, "torch.cuda.stream(side)", JOIN),
        ("decode", FORK, "torch.cuda.stream(side)", "side.synchronize()"),
        ("decode", FORK, "torch.cuda.stream(side)", ""),
        ("decode", "", "side", ""),
        ("decorated", "", "torch.cuda.stream(side)", ""),
    ],
)
def test_only_one_that_is_awaited_gets_a_time(run_kvgate, kernel_file, name, before, enter, after):
    kernel = kernel_file(KERNEL.format(before=before, enter=enter, after=after))
    flags = "--kernel", f"{kernel}:{name}", "--device=cuda", "--workers=1", "--samples=3"
    done = run_kvgate("bench", CASE, *flags, out=True)
    if after:
        assert (done.status, "timing" in done.records[0]) == (0, True), done.stdout + done.stderr
    else:
        assert done.finding["cause"] == "work is left on another stream or thread", done.stdout
