// The latest run as a heat map over any two axes. Each cell holds its figure: colour only helps.
"use strict";

const MEASURES = new Map([
  ["time / floor", { of: (row) => row.floor && row.us / row.floor, unit: "×" }],
  ["time, µs", { of: (row) => row.us, unit: "" }],
  ["GB/s", { of: (row) => row.bytes / row.us / 1e3, unit: "", higherIsBetter: true }],
  ["TFLOP/s", { of: (row) => row.flops / row.us / 1e6, unit: "", higherIsBetter: true }],
  ["share of the error bound", { of: (row) => row.share, unit: "", worst: true }],
]);
const USUAL_AXES = ["page", "splits", "kv", "placement", "operator"];
const MOST_VALUES = 60;

function varyingAxes(rows) {
  const names = new Set(rows.flatMap((row) => [...row.axes.keys()]));
  const varying = [...names].filter((axis) => rows.some((row) => axisValue(row, axis) !== axisValue(rows[0], axis)));
  return [...new Set([...USUAL_AXES.filter((axis) => varying.includes(axis)), ...varying])];
}

// `describe` turns the rows of a cell into its class, its shade from 0 to 1, and its content.
function heatMap(rows, x, y, describe, linkOf) {
  const [xs, ys] = [x, y].map((axis) => distinct(rows.map((row) => axisValue(row, axis))));
  const cells = groupBy(rows, (row) => JSON.stringify([axisValue(row, x), axisValue(row, y)]));
  const body = ys.slice(0, MOST_VALUES).map((down) => [
    h("th", { scope: "row" }, down),
    ...xs.slice(0, MOST_VALUES).map((across) => {
      const members = cells.get(JSON.stringify([across, down]));
      if (!members) return h("td");
      const { kind, shade = 0, content } = describe(members);
      return h("td", { class: `${kind} ${shade > 0.55 ? "deep" : ""}`, style: `--shade: ${shade}` },
        h("a", { href: linkOf(members, `${filterWord(x, across)} ${filterWord(y, down)}`) }, content));
    }),
  ]);
  return [
    table([`${y} ↓  ${x} →`, ...xs.slice(0, MOST_VALUES)], body, { class: "heat" }),
    Math.max(xs.length, ys.length) > MOST_VALUES && muted(`Only the first ${MOST_VALUES} values of an axis are shown; filter to see others.`),
  ];
}

function shading(rows, x, y, measure) {
  const valueOf = (members) => {
    const values = members.map(measure.of).filter((value) => value > 0);
    return values.length ? (measure.worst ? values.reduce((a, b) => Math.max(a, b)) : median(values)) : null;
  };
  const cells = groupBy(rows, (row) => JSON.stringify([axisValue(row, x), axisValue(row, y)]));
  const logs = [...cells.values()].map(valueOf).filter(Boolean).map(Math.log);
  const [low, high] = [Math.min(...logs), Math.max(...logs)];
  // A narrow range stays pale, so that noise does not look like a pattern.
  const range = Math.max(high - low, Math.log(1.25));
  return (members) => {
    const counts = groupBy(members, (row) => row.verdict);
    const odd = ["fail", "known_failure", "not_run", "unsupported"].filter((verdict) => counts.has(verdict));
    const marks = odd.map((verdict) => `${SIGNS[verdict]} ${whole(counts.get(verdict).length)}`);
    const passed = counts.get("pass") ?? [];
    const value = valueOf(passed);
    const detail = h("small", {}, [passed.length && `✓ ${whole(passed.length)}`, ...marks].filter(Boolean).join("  "));
    if (counts.has("fail")) return { kind: "fail", content: [h("b", {}, "fails"), detail] };
    if (!value) return { kind: "plain", content: detail };
    const relative = (measure.higherIsBetter ? high - Math.log(value) : Math.log(value) - low) / range;
    const shade = measure.worst ? Math.min(value, 1) : relative;
    return { kind: "shaded", shade, content: [h("b", {}, figure(value) + measure.unit), detail] };
  };
}

pages.set("matrix", async (query) => {
  const number = chosenTrack(query);
  const all = (await loadTrack(number)).rows.filter((row) => !row.gone);
  const rows = filtered(all, query);
  const axes = [...new Set([...varyingAxes(rows), ...varyingAxes(all), "operator", "kernel"])];
  const x = axes.includes(query.get("x")) ? query.get("x") : axes.find((axis) => axis !== query.get("y"));
  const y = axes.includes(query.get("y")) ? query.get("y") : axes.find((axis) => axis !== x);
  const measures = [...MEASURES.keys()].slice(site.tracks[number].timed ? 0 : -1);
  const name = measures.includes(query.get("measure")) ? query.get("measure") : measures[0];
  const measure = MEASURES.get(name);
  const job = trackName(site.tracks[number]);
  const linkOf = (members, words) =>
    members.length === 1 ? rowLink(members[0]) : link("cases", { job, q: `${query.get("q") ?? ""} ${words}`.trim() });
  return [
    h("h1", {}, "Matrix"),
    h("div", { class: "controls" }, trackSelect(number), select("Across", "x", axes, x), select("Down", "y", axes, y),
      select("Show", "measure", measures, name), filterBox(query)),
    rows.length ? heatMap(rows, x, y, shading(rows, x, y, measure), linkOf) : h("p", {}, "No case matches."),
    muted(`Each cell is the ${measure.worst ? "worst" : "median"} of its cases; a stronger shade is worse. `,
      "✓ pass, ✕ fail, ! known failure, ? not run, – unsupported."),
  ];
});
