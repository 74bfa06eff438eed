// The first screen: what is new tonight, what is still open, and each kernel's trend.
"use strict";

const STATE_SIGNS = { new: "▲", ongoing: "●", infrastructure: "■", flaky: "◐", noted: "□", fixed: "✓", acknowledged: "○", past: "·" };
const CARDS = 4;

// An event is named by what it is, so that its link outlives tonight's site.
function eventLink(event) {
  const [kernel, id, check] = event.first ?? [];
  return link("event", { job: trackName(site.tracks[event.track]), since: event.since, kind: event.kind, kernel, id, check });
}

function since(event) {
  const days = Math.round((new Date(site.night) - new Date(event.since)) / 864e5);
  return `since ${event.since}${days > 0 ? ` (${whole(days)} day${days > 1 ? "s" : ""})` : ""}`;
}

const outward = (href, ...content) => (href ? h("a", { href, rel: "noreferrer" }, content) : content);

function eventFacts(event) {
  const commits = event.commits && [" · ", outward(event.commitsUrl, h("code", {}, event.commits))];
  return [
    event.where && h("p", { class: "id" }, event.where),
    muted(h("b", {}, since(event)), commits, " · ", trackName(site.tracks[event.track])),
    event.notes.length > 0 && muted(event.notes.join(" · "), event.link && [" · ", outward(event.link, event.link)]),
  ];
}

function eventCard(event) {
  const title = event.first ? h("a", { href: eventLink(event) }, event.title) : event.title;
  return h("article", { class: `card ${event.state}` },
    h("div", {}, h("h3", {}, badge(event.state, STATE_SIGNS[event.state]), " ", title), eventFacts(event)),
    event.spark && sparkline(event.spark));
}

function eventSection(key, title, states, query, nothing) {
  const events = site.events.filter((event) => states.includes(event.state));
  const shown = query.get("all") === key ? events : events.slice(0, CARDS);
  const rest = events.length - shown.length;
  return (events.length > 0 || nothing != null) && h("section", { id: key },
    h("h2", {}, title),
    events.length ? shown.map(eventCard) : muted(nothing),
    rest > 0 && h("p", {}, h("a", { href: linkWith({ all: key }) }, `Show ${whole(rest)} more`)));
}

function jobsTable() {
  const shown = ["pass", "fail", "known_failure", "unsupported", "not_run"];
  const header = ["Kernel", "Job", "Device", "Last run", ...["runs", ...shown].map((name) => numberHead(name.replace("_", " ")))];
  return table(header, site.tracks.map((track) => [
    track.kernel,
    h("a", { href: link("matrix", { job: trackName(track) }) }, track.job),
    [track.device, track.driver && h("span", { class: "muted" }, ` driver ${track.driver}`)],
    [track.last, " ", h("code", {}, track.commit.slice(0, 8))],
    number(whole(track.runs)),
    ...shown.map((verdict) => number(whole(track.counts[VERDICTS.indexOf(verdict)]))),
  ]));
}

pages.set("overview", (query) => {
  // A job that died cannot rebuild the site to say so.
  const age = Math.floor((Date.now() - new Date(site.night)) / 864e5);
  return [
    h("h1", {}, `Night of ${site.night}: ${site.headline}`),
    age > 2 && h("p", { role: "status" }, badge("infrastructure", "■"), ` This site is ${whole(age)} days old.`),
    h("div", { class: "front" },
      h("div", {},
        eventSection("new", "New tonight", ["new", "infrastructure"], query, "Nothing."),
        eventSection("open", "Still open", ["ongoing", "flaky", "noted"], query, "Nothing."),
        site.skipped.map((problem) => h("p", { class: "id" }, badge("unreadable", "■"), " ", problem)),
        eventSection("closed", "Fixed tonight, or acknowledged", ["fixed", "acknowledged"], query)),
      site.trends.length > 0 && h("div", {}, h("h2", {}, "Time over the floor"), site.trends.map(trendPanel))),
    h("h2", {}, "Latest runs"),
    jobsTable(),
    eventSection("past", "Earlier changes", ["past"], query),
  ];
});
