// Each kernel's time over its floor, beside its peers. Plain SVG, so the first screen needs no library.
"use strict";

const DASHES = ["none", "7 3", "2 3", "9 3 2 3"];
const TREND_DAYS = 30;
const TYPICAL_NIGHTS = 5;

const signed = (change) => `${change < 0 ? "−" : "+"}${Math.abs(change * 100).toFixed(1)}%`;
const lineStyle = (index) => `stroke: var(--series-${index % 6}); stroke-dasharray: ${DASHES[index % DASHES.length]}`;

function trendChart({ kernels }) {
  const [left, right, top, bottom] = [40, 412, 8, 128];
  const days = kernels.flatMap((kernel) => kernel.nights.map(Date.parse));
  const ratios = kernels.flatMap((kernel) => kernel.ratios);
  const [first, last] = [Math.min(...days), Math.max(...days)];
  const [low, high] = [Math.min(1, ...ratios), Math.max(...ratios, 1.05) * 1.01];
  const x = (night) => (last > first ? left + ((Date.parse(night) - first) / (last - first)) * (right - left) : right);
  const y = (ratio) => bottom - (Math.log(ratio / low) / Math.log(high / low)) * (bottom - top);
  const rule = (ratio, words) => [
    svg("line", { x1: left, x2: right, y1: y(ratio), y2: y(ratio) }),
    svg("text", { x: left - 4, y: y(ratio) + 4, "text-anchor": "end" }, words ?? `${ratio.toFixed(ratio < 10 ? 2 : 0)}×`),
  ];
  const date = (time, at, anchor) => svg("text", { x: at, y: 146, "text-anchor": anchor }, new Date(time).toISOString().slice(0, 10));
  return svg("svg", { class: "trend", viewBox: "0 0 420 150", role: "img", "aria-label": "Time over the floor, night by night" },
    rule(1, "floor"), rule(Math.sqrt(high)), rule(high),
    last > first && date(first, left, "start"), date(last, right, "end"),
    kernels.map(({ nights, ratios: own }, index) => [
      svg("polyline", { points: nights.map((night, i) => `${x(night).toFixed(1)},${y(own[i]).toFixed(1)}`).join(" "), style: lineStyle(index) }),
      svg("circle", { cx: x(nights.at(-1)), cy: y(own.at(-1)), r: 2.5, style: `fill: var(--series-${index % 6})` }),
    ]));
}

// Medians of a few nights, so that neither end is one card or one busy night.
function recentChange({ nights, ratios }) {
  const then = nights.findLastIndex((night) => Date.parse(night) <= Date.parse(nights.at(-1)) - TREND_DAYS * 864e5);
  const typical = (end) => median(ratios.slice(Math.max(end - TYPICAL_NIGHTS, 0), end));
  return then < 0 ? "" : signed(typical(ratios.length) / typical(then + 1) - 1);
}

function trendPanel(panel) {
  const peers = panel.kernels.length > 1 && panel.kernels[0].comparable;
  const overBestPeer = (kernel) =>
    kernel.ratios.at(-1) / Math.min(...panel.kernels.filter((other) => other !== kernel).map((other) => other.ratios.at(-1)));
  const header = ["Kernel", ...["× floor", `${TREND_DAYS} days`, ...(peers ? ["× best peer"] : [])].map(numberHead)];
  const rows = panel.kernels.map((kernel, index) => [
    h("td", { class: "name" },
      svg("svg", { class: "key", viewBox: "0 0 24 8", "aria-hidden": true }, svg("polyline", { points: "0,4 24,4", style: lineStyle(index) })),
      h("a", { href: link("matrix", { job: trackName({ ...panel, kernel: kernel.track }) }) }, kernel.name)),
    number(kernel.ratios.at(-1).toFixed(2)),
    number(recentChange(kernel)),
    ...(peers ? [number(overBestPeer(kernel).toFixed(2))] : []),
  ]);
  const cases = distinct(panel.kernels.map((kernel) => whole(kernel.cases))).join(" and ");
  return h("section", { class: "panel" },
    h("h3", {}, panel.device), muted(`${panel.job} · geometric mean of ${cases}`), trendChart(panel), table(header, rows));
}
