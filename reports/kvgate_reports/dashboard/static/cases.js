// The list of cases, and one case's history.
"use strict";

const OUTCOME_ORDER = ["fail", "not_run", "known_failure", "pass", "unsupported"];

function casesTable(rows, query) {
  const timed = rows.some((row) => row.us);
  const figures = timed ? ["µs", "× floor", "GB/s"] : ["share of bound"];
  const valuesOf = (row) => (timed ? [row.us, row.floor && row.us / row.floor, row.bytes / row.us / 1e3] : [row.share]);
  return longTable(["Case", "Verdict", ...figures.map(numberHead), timed ? "Kernel" : "Check"], rows, (row) => [
    caseCell(row),
    h("td", { title: row.why }, verdictBadge(row.verdict)),
    ...valuesOf(row).map((value) => number(value ? figure(value) : "")),
    timed ? row.kernel : row.check,
  ], query);
}

pages.set("cases", async (query) => {
  const track = chosenTrack(query);
  const rows = filtered((await loadTrack(track)).rows, query);
  rows.sort((a, b) => OUTCOME_ORDER.indexOf(a.verdict) - OUTCOME_ORDER.indexOf(b.verdict));
  return [
    h("h1", {}, "Cases"),
    h("div", { class: "controls" }, trackSelect(track), filterBox(query)),
    rows.length ? casesTable(rows, query) : h("p", {}, "No case matches."),
  ];
});

async function findRow(query) {
  const number = site.tracks.findIndex((track) => trackName(track) === query.get("job"));
  const track = number >= 0 && (await loadTrack(number));
  const row = track && track.rows.find((each) =>
    each.case === query.get("id") && each.kernel === query.get("kernel") && each.check === query.get("check"));
  if (!row) throw new Error("the history has no such case");
  return { track, row };
}

function verdictStrip(track, verdicts) {
  const stretches = [...verdicts.matchAll(/(.)\1*/g)];
  const night = (column) => track.runs[column].started.slice(0, 10);
  return h("ol", { class: "strip" }, stretches.map(({ 0: codes, index }) =>
    h("li", {}, verdictBadge(VERDICTS[codes[0]]), ` ${night(index)}`,
      codes.length > 1 && ` to ${night(index + codes.length - 1)} (${whole(codes.length)} runs)`)));
}

// A series for each card, unless there are too many to tell apart.
function cardTraces(track, series, x, common) {
  const cards = series.cards ?? track.runs.map((run) => run.card);
  const columns = groupBy(series.us.flatMap((time, column) => (time == null ? [] : column)), (column) => cards[column]);
  if (columns.size < 2 || columns.size > MARKERS.length) {
    return [{ ...common, name: "kernel", x, y: series.us, mode: "lines+markers", marker: { size: 5 }, line: { width: 1, color: seriesColour(0) } }];
  }
  return [...columns].map(([card, own], index) => ({
    ...common,
    name: label(track.cards[card].slice(0, 12) || "unnamed card"),
    x: own.map((column) => x[column]),
    y: own.map((column) => series.us[column]),
    text: own.map((column) => common.text[column]),
    mode: "markers",
    marker: { size: 6, symbol: MARKERS[index], color: seriesColour(index) },
  }));
}

function historyChart(track, series, events) {
  const x = track.runs.map((run) => run.started);
  const text = track.runs.map((run) => label([run.commit.slice(0, 12), ...run.changes].join(" · ")));
  const hovertemplate = "%{y} µs, %{x|%Y-%m-%d %H:%M}<br>%{text}<extra></extra>";
  const rule = (column, dash, shade) => ({
    type: "line", x0: x[column], x1: x[column], yref: "paper", y0: 0, y1: 1, line: { dash, width: 1.5, color: colour(shade) },
  });
  const drivers = track.runs.flatMap((run, column) => {
    const change = run.changes.find((each) => each.startsWith("driver changed"));
    return change ? [{ column, text: `driver ${change.split(" to ").pop()}` }] : [];
  });
  const note = (column, words, y) => ({ x: x[column], yref: "paper", y, yanchor: "bottom", text: label(words), showarrow: false });
  const steps = events.filter((event) => ["slower", "faster", "machine"].includes(event.kind));
  return chart("Time of this case and of the floor kernel, run by run", [
    ...cardTraces(track, series, x, { text, hovertemplate }),
    { name: "floor kernel (reads as many bytes)", x, y: series.read, text, hovertemplate, mode: x.length > 1 ? "lines" : "markers", line: { width: 1, dash: "dot", color: colour("muted") } },
  ], {
    xaxis: { type: "date" },
    yaxis: { title: { text: "µs" } },
    shapes: [...steps.map((event) => rule(event.column, "solid", "bad")), ...drivers.map(({ column }) => rule(column, "dash", "muted"))],
    annotations: [
      ...steps.map((event) => note(event.column, event.kind, 1)),
      ...drivers.map(({ column, text: words }) => ({ ...note(column, words, 0), bgcolor: colour("page") })),
    ],
  });
}

async function caseHistory(track, row) {
  const chunk = await load(`series-${row.track}-${Math.floor(row.index / site.chunk)}`);
  const series = chunk[row.index % site.chunk];
  const events = site.events.filter((event) => event.track === row.track && event.rows.includes(row.index));
  return { events, content: [series.us && (await historyChart(track, series, events)), verdictStrip(track, series.verdicts)] };
}

function reproduce(track, row) {
  const words = [row.check === "time" ? "bench" : "check", row.case, "--kernel", track.given[row.kernel] || row.kernel, "--device", row.device];
  return ["kvgate", ...words, ...(row.check === "time" ? [] : ["--check", row.check])].map(quote).join(" ");
}

pages.set("case", async (query) => {
  const { track, row } = await findRow(query);
  const { events, content } = await caseHistory(track, row);
  const changes = track.runs.filter((run) => run.changes.length).reverse();
  const rates = row.us && ` ${figure(row.us)} µs, ${figure(row.bytes / row.us / 1e3)} GB/s, ${figure(row.flops / row.us / 1e6)} TFLOP/s`;
  return [
    h("h1", { class: "id" }, row.name && `${row.name} `, row.case),
    muted(`${row.kernel} · ${row.check} · ${site.tracks[row.track].device}`),
    h("p", {}, verdictBadge(row.verdict), rates, row.floor > 0 && `, ${figure(row.us / row.floor)} × the floor (${row.timer})`, row.why && ` ${row.why}`),
    content,
    events.map(eventCard),
    h("h2", {}, "Run it"),
    command(reproduce(track, row)),
    changes.length > 0 && [
      h("h2", {}, "Changes to the machine"),
      longTable(["Run", "Change"], changes, (run) => [run.started.slice(0, 10), run.changes.join("; ")], query),
    ],
  ];
});
