"""The gate's comment, against a mock of each service's interface."""

import subprocess
import sys
from pathlib import Path
from urllib.parse import parse_qs, urlsplit

import pytest
from web_server import serving

SCRIPT = Path(__file__).parents[2] / "ci/jobs/comment.py"
NOTES = "/projects/5/merge_requests/7/notes"
# The list of comments, how one is changed, the key of its author, and the answer about the token.
SERVICES = {
    "github": ("/repos/a/b/issues/7/comments", "PATCH /repos/a/b/issues/comments", "user", 403),
    "gitlab": (NOTES, f"PUT {NOTES}", "author", 200),
}


@pytest.mark.parametrize("service", SERVICES)
def test_one_comment_is_kept_up_to_date(tmp_path, service):
    listing, change, author, user_status = SERVICES[service]
    # Somebody has quoted the mark, and the gate's own comment will be on the second page.
    quoted = "<!-- kvgate gate -->\nmine"
    comments = [{"id": n, "body": quoted * (n == 3), author: {"id": 1}} for n in range(120)]

    def answer(method, target, headers, body):
        address = urlsplit(target)
        parent, _, last = address.path.rpartition("/")
        if headers["Authorization"] != "Bearer secret":
            return 401, {}
        if address.path == "/user":
            return user_status, {"id": 2}
        if (method, address.path) == ("GET", listing):
            size, page = (int(parse_qs(address.query)[key][0]) for key in ("per_page", "page"))
            return 200, comments[(page - 1) * size : page * size]
        if body and len(body["body"]) > 65_536:
            return 422, {}
        if (method, address.path) == ("POST", listing):
            comments.append({"id": len(comments), author: {"id": 2, "type": "Bot"}} | body)
            return 201, {}
        if f"{method} {parent}" == change:
            comments[int(last)] |= body
            return 200, {}
        return 404, {}

    (tmp_path / "event.json").write_text('{"pull_request": {"number": 7}}')
    with serving(answer) as url:
        settings = {
            "github": {
                **{"GITHUB_API_URL": url, "GITHUB_REPOSITORY": "a/b"},
                "GITHUB_EVENT_PATH": str(tmp_path / "event.json"),
            },
            "gitlab": {
                **{"CI_API_V4_URL": url, "CI_MERGE_REQUEST_IID": "7"},
                "CI_MERGE_REQUEST_PROJECT_ID": "5",
            },
        }[service]

        def post(text, token="secret"):
            summary = tmp_path / "summary.md"
            summary.write_text(text) if text else summary.unlink()
            own = settings | {"KVGATE_COMMENT_TOKEN": token}
            return subprocess.run([sys.executable, SCRIPT, summary], env=own).returncode

        for text, said in (("failed", "failed"), ("row\n" * 30_000, "The rest"), ("", "undecided")):
            assert post(text) == 0
            assert (len(comments), said in comments[-1]["body"]) == (121, True)
        assert post("passed", token="wrong") == 1
    assert comments[3]["body"] == quoted
