import ctypes
import re
import subprocess
from pathlib import Path

import pytest

from kvgate import abi, cli

ROOT = Path(__file__).parents[2]


@pytest.mark.parametrize("command", cli.REPORT_COMMANDS)
def test_each_report_command_is_reached(run_kvgate, command):
    done = run_kvgate(command, "--help")
    assert done.status == 0
    assert f"kvgate {command}" in done.stdout


def test_other_commands_and_their_status_are_the_programs(run_kvgate):
    done = run_kvgate("chek")
    assert done.status == 2
    assert "check" in done.stderr


def test_a_checkout_that_is_not_built_says_what_to_run(run_kvgate, environment, tmp_path):
    environment["KVGATE_BUILD"] = str(tmp_path)
    done = run_kvgate("check")
    assert done.status == 3
    assert "ci/quickstart" in done.stderr


def test_the_structs_are_laid_out_as_in_the_header(tmp_path):
    lines = [
        '#include "kvgate/operator.h"',
        f"_Static_assert(KVGATE_INTERFACE_VERSION == {abi.INTERFACE_VERSION}, __FILE__);",
    ]
    structs = (abi.Tensor, abi.Scalar, abi.Host, abi.Call, abi.Reply, abi.Kernel, abi.Library)
    for struct in (*structs, abi.Array, abi.ReferenceCall, abi.Operator, abi.OperatorLibrary):
        name = "kvgate" + re.sub("([A-Z])", r"_\1", struct.__name__).lower()
        lines.append(f'_Static_assert(sizeof({name}) == {ctypes.sizeof(struct)}, "{name}");')
        for field, _ in struct._fields_:
            offset = getattr(struct, field).offset
            lines.append(f'_Static_assert(offsetof({name}, {field}) == {offset}, "{field}");')
    source = tmp_path / "layout.c"
    source.write_text("\n".join(lines))
    subprocess.run(["cc", "-fsyntax-only", "-I", ROOT / "include", source], check=True)
