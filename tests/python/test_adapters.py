"""PyTorch on the processor: a wrong kernel, and an adapter that meets another version."""

import os

import pytest

CASE = "paged_attention/batch=2,len=5:40,heads=4,kv_heads=2,dim=64"


def test_a_wrong_pytorch_kernel_fails(check):
    source = """
    @cpu(arrays="torch")
    def mine(q, out):
        out.copy_(q)
    """
    assert check(source).finding["kind"] == "wrong_value"


@pytest.mark.parametrize(
    "change",
    [
        "del functional.scaled_dot_product_attention",
        "functional.scaled_dot_product_attention = lambda query: query",
    ],
)
def test_a_library_of_another_version_is_no_failing_kernel(
    run_kvgate, environment, tmp_path, change
):
    (tmp_path / "sitecustomize.py").write_text(
        "import os\n"
        "if 'KVGATE_WORKER' in os.environ:\n"
        "    from torch.nn import functional\n"
        f"    {change}\n"
    )
    environment["PYTHONPATH"] += os.pathsep + str(tmp_path)
    flags = ["--kernel", "sdpa", "--device", "cpu", "--check", "values"]
    done = run_kvgate("check", CASE, *flags, out=True)
    assert (done.status, "fail" in done.verdicts) == (3, False), done.stdout + done.stderr
    assert "does not fit this version of sdpa" in done.stdout + done.stderr
