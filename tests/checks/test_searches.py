"""`kvgate faults`, `shrink` and `explore`."""


def test_every_fault_that_the_cpu_can_express_is_caught(run):
    # The speed faults, from B57 on, are left out: a test must not depend on a clock.
    done = run("faults", "smoke", "gate", "--filter=I*", "--filter=B[0-4]*", "--filter=B5[0-6]")
    assert done.status == 0, done.text
    faults = done.document["faults"]
    assert [fault["id"] for fault in faults if not fault["caught"]] == []
    assert "5 of 5 incidents, 41 of 41 entries" in done.stdout
    assert 0 < sum("record" in fault["usual"] for fault in faults) < len(faults) / 2


def test_a_fault_that_the_suite_misses_fails_the_command(run):
    done = run("faults", "usual", "--filter", "B01")
    assert done.status == 1
    assert "MISSED" in done.stdout


def test_a_filter_that_matches_no_fault_is_refused(run):
    assert run("faults", "--filter", "B00").status == 2


def test_shrink_keeps_the_trigger_and_nothing_else(run):
    case = "paged_attention/batch=5,len=ragged-300,heads=8,kv_heads=2,dim=256,kv=fp8,cache=hnd"
    done = run("shrink", case, "--kernel", "faults:value_page_lags")
    assert done.status == 1, done.text
    smallest = done.stdout.split("smallest: ")[1].strip()
    axes = dict(pair.split("=") for pair in smallest.split("/")[1].split(","))
    assert axes.keys() <= {"len", "heads", "kv_heads", "dim", "page"}
    assert (axes["dim"], axes["heads"]) == ("256", "1")
    assert int(axes["len"]) <= 64
    assert run("check", smallest, "--kernel", "faults:value_page_lags").status == 1


def test_shrink_follows_a_fault_from_worker_to_worker(run):
    case = "mla_decode/batch=64,len=10,page=32,kv=fp8,table=interleaved"
    done = run("shrink", case, "--kernel", "faults:tile_page_ids")
    assert "out-of-bounds read: page_table" in done.stdout
    assert "batch" not in done.stdout.split("smallest: ")[1]


def test_shrink_says_so_if_the_case_passes(run):
    done = run("shrink", "merge_states/")
    assert (done.status, "nothing to shrink" in done.stdout) == (0, True)


def test_explore_raises_no_false_alarm(run):
    done = run("explore", "--cases", "200")
    assert done.status == 0, done.text
    assert len({record["case"] for record in done.records}) == 200


def test_what_explore_finds_is_a_case_id_and_follows_from_the_seed(run):
    words = ("--kernel", "faults:empty_row_divided", "--cases", "20", "--check", "values")

    def found(seed):
        return {r["case"] for r in run("explore", *words, "--seed", seed).having("fail")}

    first = found("1")
    assert first
    assert first == found("1") != found("2")
    assert run("check", min(first), *words[:2], "--check", "values").status == 1


def test_explore_ends_when_its_time_is_up(run):
    assert run("explore", "--seconds", "0.001").status in (0, 3)
