"""The life of a failure, and how it reaches people."""

import json

import pytest
from generated import case_ids, commit_of, date_of, document, failed, record, save
from markdown_it import MarkdownIt

A, B = case_ids(2)
OUTCOMES = {
    ".": record(A),
    "x": failed(A, repeats="every time"),
    "?": failed(A, repeats="1 in 3 tries"),
    "c": failed(A, kind="crash", repeats="every time"),
    "k": record(A, "known_failure"),
}


@pytest.fixture
def statuses(summary, history):
    """Adds a night for each sign, and gives each night's status as a digit."""

    def run(signs, card=lambda night: "a"):
        seen = ""
        for night, sign in enumerate(signs):
            content = document([OUTCOMES[sign], record(B)], night, {"uuid": card(night)})
            save(history / f"{night}.json", content)
            seen += str(summary(night).status)
        return seen

    return run


@pytest.mark.parametrize(
    ("signs", "expected"),
    [
        (".xxx..xx.", "014400140"),  # Broken again after a fix: that is news.
        (".?..?...?", "010040004"),
        (".x..x..x..x", "01001004004"),  # It keeps coming back, so it is flaky.
        (".?..?..?..xx.", "0100400400140"),
        (".xxccxc", "0141444"),
        (".xkk.", "01000"),
        (".?" + "." * 31 + "?", "01" + "0" * 31 + "1"),
    ],
)
def test_only_news_is_red(statuses, signs, expected):
    assert statuses(signs) == expected


def test_a_cause_among_drawn_cases_is_news_once_and_stays_open(summary, history):
    seen = ""
    for night, (sign, case) in enumerate(zip(".x.xc", case_ids(7)[2:], strict=True)):
        drawn = OUTCOMES[sign] | {"case": case, "name": "explored"}
        save(history / f"{night}.json", document([drawn, record(B)], night))
        seen += str(summary(night).status)
    assert seen == "01441"


def test_a_flaky_case_has_its_first_night_and_rate_and_blames_no_range(statuses, summary):
    statuses("..?...?..?.")
    (event,) = summary(10).events
    assert (event["state"], event["since"], event["good_commit"]) == ("flaky", date_of(2), "")
    assert event["flaky"] == {"failures": 3, "runs": 9, "last": date_of(9)}


def test_a_failure_that_follows_one_card_names_it(statuses, summary):
    assert statuses("..x..x..x", card=lambda night: f"GPU-{night % 3}") == "001004004"
    assert "only on the card GPU-2" in summary(8).out


@pytest.mark.parametrize("shards", [1, 2])
def test_a_retry_never_clears_a_failure(summary, history, shards):
    def run(name, night, hour, first, commit):
        for index, entry in enumerate([first, record(B)][:shards], start=1):
            content = document([entry], shard={"index": index, "count": shards})
            content["started"] = f"{date_of(night)}T0{hour}:00:00Z"
            content["environment"]["commit"] = commit
            save(history / f"{name}-{index}.json", content)
        return summary(night)

    run("good", 0, 1, record(A), "aa")
    run("bad", 1, 1, OUTCOMES["x"], "bb")
    assert run("retry", 1, 2, record(A), "bb").states == [("new", "failure")]
    assert run("weekend", 2, 1, record(A), "bb").states == [("flaky", "failure")]


def test_a_failure_is_acknowledged_only_by_name(statuses, report, summary, history, tmp_path):
    statuses(".xx")
    listed, link = tmp_path / "accepted.json", "https://example.org/issues/7"
    accept = "history", "acknowledge", history, date_of(1), "--reason=In hand", f"--link={link}"
    assert report(*accept).status == 2
    assert report(*accept, "--kind=failure", "--acknowledged", listed).status == 0
    assert summary(2).status == 4
    done = summary(2, "--acknowledged", listed)
    assert (done.status, link in done.out) == (0, True)
    save(history / "3.json", document([OUTCOMES["c"], record(B)], 3))
    assert summary(3, "--acknowledged", listed).status == 1
    assert report(*accept[:-1], "--link=javascript:alert(1)", "--kind=failure").status == 2


@pytest.mark.parametrize(
    ("settings", "root"),
    [
        ({"GITHUB_SERVER_URL": "https://github.com", "GITHUB_REPOSITORY": "a/b"}, "github.com/a/b"),
        ({"CI_PROJECT_URL": "https://me:secret@git.example.org/a/b"}, "git.example.org/a/b/-"),
    ],
)
def test_an_event_links_to_its_range_and_has_its_commands(
    statuses, summary, monkeypatch, settings, root
):
    for name, value in settings.items():
        monkeypatch.setenv(name, value)
    statuses(".x")
    (event,) = summary(1).events
    assert event["commits_url"] == f"https://{root}/compare/{commit_of(0)}...{commit_of(1)}"
    assert event["again"] == f"kvgate check {A}"
    assert event["bisect"].split()[1:] == [commit_of(0), commit_of(1), A, "reference"]


def test_messages_hold_only_what_is_new_and_keep_text_as_text(summary, history, tmp_path):
    hostile = "<!channel> <https://x|y> `@here` [a](//b) & " + "x" * 5000
    news, slack = tmp_path / "news.md", tmp_path / "slack.json"
    options = "--news", news, "--slack", slack, "--repository", "git@github.com:a/b.git"
    old = failed(B, "old trouble", kind="hang")
    save(history / "0.json", document([record(A), old]))
    save(history / "1.json", document([failed(A, hostile), old], 1))
    summary(1, *options)
    html = MarkdownIt().render(news.read_text())
    assert "old trouble" not in html + slack.read_text()
    assert html.count("<a ") == html.count('<a href="https://github.com/a/b/compare/') == 1
    header, section = (block["text"]["text"] for block in json.loads(slack.read_text())["blocks"])
    assert header.endswith("1 new")
    assert (section.count("<"), len(section) <= 3000) == (1, True)

    save(history / "2.json", document([failed(A, hostile), old], 2))
    summary(2, *options)
    assert news.read_text() == slack.read_text() == ""
