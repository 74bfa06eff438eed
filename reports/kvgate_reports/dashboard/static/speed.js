// The roofline, kernels and devices side by side, and models' decode steps.
"use strict";

const isTimed = (track) => track.timed;
const nothingTimed = (title) => [h("h1", {}, title), h("p", {}, "The latest runs have no timings. Add results of kvgate bench.")];
const highest = (values) => values.filter(Number.isFinite).reduce((a, b) => Math.max(a, b), 0);
const commonestFirst = (rows, keyOf) => [...groupBy(rows, keyOf)].sort((a, b) => b[1].length - a[1].length).map(([key]) => key);

// The ceilings are those of the floors in the same run, where 8-bit arithmetic counts as twice as fast.
function roofs(all, rows) {
  const bandwidth = highest(all.map((row) => row.bytes / row.read / 1e6));
  if (!bandwidth) return [];
  const rates = all.map((row) => row.flops / row.math / 1e6).filter(Number.isFinite);
  const fastest = highest(rates) || Infinity;
  const slower = highest(rates.filter((rate) => rate < 0.75 * fastest));
  const intensities = rows.map((row) => row.flops / row.bytes);
  const [left, right] = [intensities.reduce((a, b) => Math.min(a, b)) / 2, highest(intensities) * 2];
  const roof = (rate, name, dash) => {
    const ridge = rate / bandwidth;
    const x = [left, ...(left < ridge && ridge < right ? [ridge] : []), right];
    const y = x.map((intensity) => Math.min(intensity * bandwidth, rate));
    return { name, x, y, mode: "lines", hoverinfo: "skip", line: { color: colour("muted"), width: 2, dash } };
  };
  const usual = slower || fastest;
  const name = `ceiling: ${figure(bandwidth * 1e3)} GB/s${usual < Infinity ? `, ${figure(usual)} TFLOP/s` : ""}`;
  return [roof(usual, name, "solid"), ...(slower ? [roof(fastest, "twice that, for FP8", "dot")] : [])];
}

pages.set("roofline", async (query) => {
  const number = chosenTrack(query, isTimed);
  if (number < 0) return nothingTimed("Roofline");
  const all = (await loadTrack(number)).rows.filter((row) => row.us && !row.gone);
  const rows = filtered(all, query).filter((row) => row.flops && row.bytes);
  const groups = groupBy(rows, (row) => `${row.kernel} ${axisValue(row, "operator")}`);
  const traces = [...groups].map(([name, members], index) => ({
    name: label(name),
    x: members.map((row) => row.flops / row.bytes),
    y: members.map((row) => row.flops / row.us / 1e6),
    text: members.map((row) => `${label(`${row.name ?? ""} ${row.case}`)}<br>${figure(row.us)} µs`),
    customdata: members.map(rowLink),
    hovertemplate: "%{text}, %{y:.3g} TFLOP/s<extra></extra>",
    mode: "markers",
    marker: { symbol: MARKERS[index % MARKERS.length], color: seriesColour(index), size: 9, opacity: 0.8 },
  }));
  const axis = (text) => ({ type: "log", dtick: "D2", minorloglabels: "complete", title: { text } });
  const layout = { xaxis: axis("FLOPs per byte"), yaxis: axis("TFLOP/s") };
  return [
    h("h1", {}, "Roofline"),
    h("div", { class: "controls" }, trackSelect(number, isTimed), filterBox(query)),
    rows.length
      ? await chart("Rate against arithmetic intensity", [...roofs(all, rows), ...traces], layout, (to) => (location.hash = to))
      : h("p", {}, "No case with arithmetic matches."),
    muted("A point's distance under the line is the room left. Click one for its history."),
  ];
});

pages.set("side", async (query) => {
  const numbers = site.tracks.flatMap((track, number) => (track.timed ? [number] : []));
  if (!numbers.length) return nothingTimed("Side by side");
  const all = (await Promise.all(numbers.map(loadTrack))).flatMap((track) => track.rows);
  // Times from different timers are not comparable, so one is shown at a time.
  const timers = commonestFirst(all.filter((row) => row.us && !row.gone), (row) => row.timer);
  const timer = timers.includes(query.get("timer")) ? query.get("timer") : timers[0];
  const contender = (row) => `${row.kernel} on ${site.tracks[row.track].device}`;
  const contenders = commonestFirst(all.filter((row) => row.timer === timer), contender);
  const base = contenders.includes(query.get("base")) ? query.get("base") : contenders[0];
  const columns = [base, ...contenders.filter((name) => name !== base)];
  const rows = filtered(all, query).filter((row) => !row.us || row.timer === timer);
  const lines = [...groupBy(rows, (row) => row.case).values()]
    .map((members) => columns.map((name) => members.find((row) => contender(row) === name)))
    .filter((line) => line.some(Boolean))
    .sort((a, b) => b.filter(Boolean).length - a.filter(Boolean).length);
  const ratio = (line, column) => line[column]?.us / line[0]?.us;
  const means = columns.slice(1).map((name, index) => {
    const logs = lines.map((line) => Math.log(ratio(line, index + 1))).filter(Number.isFinite);
    const mean = Math.exp(logs.reduce((a, b) => a + b, 0) / logs.length);
    return logs.length > 0 && h("li", {}, `${name}: `, h("b", {}, `${figure(mean)} ×`), ` the base's time (geometric mean of ${whole(logs.length)})`);
  });
  const cell = (line, row, column) => {
    if (!row?.us) return number(row ? verdictBadge(row.verdict) : "");
    const best = line.every((other) => !(other?.us < row.us)) && line.filter((other) => other?.us).length > 1;
    const relative = column > 0 && ratio(line, column) > 0 && h("span", { class: "muted" }, ` ${ratio(line, column).toFixed(2)}×`);
    return number([h("a", { href: rowLink(row), class: best && "best" }, best && "★ ", figure(row.us)), relative]);
  };
  return [
    h("h1", {}, "Side by side"),
    h("div", { class: "controls" }, select("Base", "base", contenders, base),
      timers.length > 1 && select("Timer", "timer", timers, timer), filterBox(query)),
    h("ul", {}, means),
    longTable(["Case", ...columns.map((name) => numberHead(`${name}, µs`))], lines,
      (line) => [caseCell(line.find(Boolean)), ...line.map((row, column) => cell(line, row, column))], query),
    muted("★ is the fastest. These are each job's latest medians; kvgate compare says whether a difference is real."),
  ];
});

pages.set("step", () => [h("iframe", { title: "Decode step", src: `kvgate-static/steps.html?${document.body.dataset.stamp}` })]);
