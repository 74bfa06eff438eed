"""Only what is new tonight, for a message to people."""

from dataclasses import replace

from kvgate_reports import text
from kvgate_reports.history import summary, wording
from kvgate_reports.history.events import Event
from kvgate_reports.history.review import Review

# Slack takes 50 blocks in a message, and 3,000 characters in a section.
_EVENTS, _SECTION = 20, 3000


def of(review: Review) -> Review:
    """A job that stopped is news on the first night that it is missed, and not after."""
    fresh = [
        event
        for event in review.events
        if event.state == "new"
        or (event.state == "infrastructure" and (event.span or event.since >= review.night))
    ]
    return replace(review, events=fresh, skipped=[])


def markdown(news: Review) -> str:
    return summary.markdown(news) if news.events else ""


def slack(news: Review) -> dict[str, object]:
    """The body of a request to an incoming webhook."""
    title = f"kvgate, night of {news.night}: {wording.headline(news)}"
    blocks: list[object] = [{"type": "header", "text": {"type": "plain_text", "text": title}}]
    sections = [_section(news, event) for event in news.events[:_EVENTS]]
    if len(news.events) > _EVENTS:
        sections.append(f"And {len(news.events) - _EVENTS:,} more.")
    # `verbatim` keeps Slack from making links and mentions out of other people's text.
    blocks += [
        {"type": "section", "text": {"type": "mrkdwn", "text": section, "verbatim": True}}
        for section in sections
    ]
    return {"text": title, "blocks": blocks}


def _section(news: Review, event: Event) -> str:
    section = f"*{event.state.capitalize()} {event.kind}:* {_code(event.title[:300])}"
    for line, url in summary.details(news, event):
        more = (
            f"\n<{_escape(url)}|{_escape(line).replace('|', ' ')}>" if url else f"\n{_code(line)}"
        )
        if len(section + more) <= _SECTION:
            section += more
    return section


def _escape(words: str) -> str:
    return text.plain(words).replace("&", "&amp;").replace("<", "&lt;").replace(">", "&gt;")


def _code(words: str) -> str:
    """Slack has no way to put a backtick in a code span."""
    return "`" + _escape(words).replace("`", "'") + "`"
