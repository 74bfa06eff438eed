#!/usr/bin/env python3
"""comment.py FILE [NAME]: keeps one comment on this pull or merge request, updated in place.

It reads the CI service's own variables, and KVGATE_COMMENT_TOKEN. Gates with different NAMEs each
keep a comment. It needs only Python's standard library.
"""

import itertools
import json
import os
import sys
import urllib.error
import urllib.request
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path
from typing import Any
from urllib.parse import quote

LONGEST = 65_000  # GitHub takes 65,536 characters.
PAGE = 100


@dataclass(frozen=True)
class Service:
    api: str
    comments: str  # The path of this request's comments,
    comment: str  # and of one of them, less its id.
    update: str  # The method that changes one.
    author: str  # The key of a comment's author.

    def call(self, method: str, path: str, body: str | None = None) -> Any:
        data = None if body is None else json.dumps({"body": body}).encode()
        headers = {"Content-Type": "application/json"}
        request = urllib.request.Request(self.api + path, data, headers, method=method)
        token = os.environ["KVGATE_COMMENT_TOKEN"]
        request.add_unredirected_header("Authorization", f"Bearer {token}")
        with urllib.request.urlopen(request, timeout=60) as response:
            return json.load(response)

    def all_comments(self) -> Iterator[Any]:
        for page in itertools.count(1):
            found = self.call("GET", f"{self.comments}?per_page={PAGE}&page={page}")
            yield from found
            if len(found) < PAGE:
                return

    def wrote(self, comment: Any) -> bool:
        author = comment[self.author] or {}
        try:
            return bool(author.get("id") == self.call("GET", "/user")["id"])
        except urllib.error.HTTPError as error:
            if error.code != 403:
                raise
            return bool(author.get("type") == "Bot")  # A workflow's own token has no user.


def this_service() -> Service:
    settings = os.environ
    if "CI_MERGE_REQUEST_IID" in settings:
        project, number = settings["CI_MERGE_REQUEST_PROJECT_ID"], settings["CI_MERGE_REQUEST_IID"]
        notes = f"/projects/{project}/merge_requests/{number}/notes"
        return Service(settings["CI_API_V4_URL"], notes, notes, "PUT", "author")
    event = json.loads(Path(settings["GITHUB_EVENT_PATH"]).read_bytes())
    issues = f"/repos/{settings['GITHUB_REPOSITORY']}/issues"
    comments = f"{issues}/{event['pull_request']['number']}/comments"
    return Service(settings["GITHUB_API_URL"], comments, f"{issues}/comments", "PATCH", "user")


def main(file: str, name: str = "gate") -> None:
    mark = f"<!-- kvgate {quote(name).replace('-', '%2D')} -->\n"
    # An earlier push's verdict must not stand for one whose job left none.
    text = Path(file).read_text("utf-8") if Path(file).exists() else "### Gate undecided: no result"
    if len(text) > LONGEST:
        text = text[:LONGEST].rpartition("\n")[0] + "\n\nThe rest is among the job's files."
    service = this_service()
    for comment in service.all_comments():
        if (comment["body"] or "").startswith(mark) and service.wrote(comment):
            service.call(service.update, f"{service.comment}/{comment['id']}", mark + text)
            return
    service.call("POST", service.comments, mark + text)


if __name__ == "__main__":
    if len(sys.argv) not in (2, 3):
        sys.exit(__doc__)
    try:
        main(*sys.argv[1:])
    except KeyError as missing:
        sys.exit(f"comment.py: {missing} is not set; is this a pull or merge request's job?")
    except (OSError, ValueError) as error:
        sys.exit(f"comment.py: the comment was not written: {error}")
