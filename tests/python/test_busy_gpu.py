"""`ordering` beside other work on the GPU. This needs one."""

import pytest
import torch

pytestmark = pytest.mark.gpu

# Each block hands its share of the answer to another, across a barrier that counts on every block
# being resident. The barrier gives up after PATIENCE tries, so it cannot hang.
KERNEL = """
import torch, triton, triton.language as tl

@triton.jit
def hand_over(answer, scratch, out, arrived, size, PATIENCE: tl.constexpr):
    blocks = tl.num_programs(0)
    mine = tl.program_id(0) * 1024 + tl.arange(0, 1024)
    tl.store(scratch + mine, tl.load(answer + mine, mine < size), mine < size)
    tl.debug_barrier()
    seen, tries = tl.atomic_add(arrived, 1) + 1, 0
    while (seen < blocks) & (tries < PATIENCE):
        seen, tries = tl.atomic_add(arrived, 0), tries + 1
    theirs = (blocks - 1 - tl.program_id(0)) * 1024 + tl.arange(0, 1024)
    tl.store(out + theirs, tl.load(scratch + theirs, theirs < size, volatile=True), theirs < size)

@kvgate.kernel("merge_states", features="lse")
def mine(partial_out, partial_lse, out, lse):
    lse.copy_(partial_lse.logsumexp(0))
    answer = ((partial_lse - lse).exp()[..., None] * partial_out).sum(0)
    arrived = torch.zeros(1, dtype=torch.int32, device=out.device)
    blocks = -(-out.numel() // 1024)
    hand_over[(blocks,)](answer, answer * 0, out, arrived, out.numel(), {patience}, num_warps=32)
"""


@pytest.mark.parametrize(("patience", "kinds"), [(100, ["race"]), (100_000, [])])
def test_a_barrier_that_needs_every_block_at_once(run_kvgate, kernel_file, patience, kinds):
    blocks = torch.cuda.get_device_properties().multi_processor_count
    kernel = kernel_file(KERNEL.format(patience=patience))
    flags = ["--kernel", kernel, "--device", "cuda", "--check", "values,ordering"]
    done = run_kvgate("check", f"merge_states/batch={blocks},heads=8,dim=128", *flags, out=True)
    findings = [record["finding"] for record in done.records if record["verdict"] != "pass"]
    assert len(done.records) == 2, done.stdout + done.stderr
    assert [finding["kind"] for finding in findings] == kinds, done.stdout
    assert all("busy GPU" in finding["message"] for finding in findings)


@pytest.mark.parametrize(("blocks", "verdict"), [(8, "pass"), (100, "fail")])
def test_that_barrier_on_a_part_of_the_gpu(run_kvgate, kernel_file, blocks, verdict):
    flags = ["--kernel", kernel_file(KERNEL.format(patience=10_000)), "--check", "values,partition"]
    done = run_kvgate("check", f"merge_states/batch={blocks},heads=8,dim=128", *flags, out=True)
    assert [record["verdict"] for record in done.records] == ["pass", verdict], done.stdout
    assert ("; on 16 multiprocessors" in done.stdout) == (verdict == "fail")
