"""Addresses of commits and ranges, on GitHub, GitLab and what is laid out like them."""

import os
import re
from dataclasses import dataclass
from urllib.parse import quote, urlsplit

from kvgate_reports.status import BadInput

_URL_CHARACTERS = "/:?=&#%@+,;~-"


def web_address(text: str) -> str:
    """Safe to put in a link of any output. Empty unless it is an http or https address."""
    if not re.match(r"https?://[^/\s]", text, re.IGNORECASE):
        return ""
    return quote(text, safe=_URL_CHARACTERS)


@dataclass(frozen=True)
class Repository:
    url: str = ""
    gitlab: bool = False

    @classmethod
    def named(cls, given: str | None) -> "Repository":
        """With none given, the one that the CI service names."""
        project, github = os.environ.get("CI_PROJECT_URL", ""), os.environ.get("GITHUB_REPOSITORY")
        server = os.environ.get("GITHUB_SERVER_URL", "https://github.com")
        text = given or project or (f"{server}/{github}" if github else "")
        text = re.sub(r"^git@([^:/]+):", r"https://\1/", text).rstrip("/").removesuffix(".git")
        url = web_address(text)
        if given and not url:
            raise BadInput(f"--repository: expected an https address, got '{given}'")
        parts = urlsplit(url)
        # A clone's address may hold a token.
        url = parts._replace(netloc=parts.netloc.rpartition("@")[2]).geturl()
        return cls(url, text == project or "gitlab" in parts.netloc)

    def commits(self, good: str, bad: str) -> str:
        """The range, or the bad commit alone if there is no other."""
        if not (self.url and bad):
            return ""
        root = f"{self.url}/-" if self.gitlab else self.url
        good, bad = quote(good, safe=""), quote(bad, safe="")
        return f"{root}/compare/{good}...{bad}" if good and good != bad else f"{root}/commit/{bad}"
