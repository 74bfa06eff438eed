// Plotly charts in the page's colours. The library is loaded only by pages that draw one.
"use strict";

// Series differ in their marker's shape as well as in colour.
const MARKERS = ["circle", "square", "diamond", "triangle-up", "cross", "x", "star", "triangle-down"];
const undrawn = new WeakMap();

const colour = (name) => getComputedStyle(document.documentElement).getPropertyValue(`--${name}`).trim();
const seriesColour = (index) => colour(`series-${index % 6}`);
// Plotly reads some HTML in its labels.
const label = (text) => text.replaceAll("&", "&amp;").replaceAll("<", "&lt;").replaceAll(">", "&gt;");

async function chart(description, traces, layout, onclick) {
  await loadScript("kvgate-static/plotly.min.js");
  const element = h("div", { class: "chart", role: "img", "aria-label": description });
  const axis = (own) => ({ gridcolor: colour("line"), zeroline: false, automargin: true, ...own });
  undrawn.set(element, async () => {
    await Plotly.newPlot(element, traces, {
      paper_bgcolor: "transparent",
      plot_bgcolor: "transparent",
      font: { color: colour("text"), family: getComputedStyle(document.body).fontFamily },
      margin: { l: 10, r: 10, t: 30, b: 10 },
      legend: { orientation: "h", yref: "container", y: 0, yanchor: "bottom" },
      hovermode: "closest",
      ...layout,
      xaxis: axis(layout.xaxis),
      yaxis: axis(layout.yaxis),
    }, { responsive: true, displayModeBar: false });
    if (onclick) element.on("plotly_click", ({ points }) => onclick(points[0].customdata));
  });
  return element;
}

// A chart needs its size, so it is drawn once it is in the page.
const drawCharts = () => Promise.all([...document.querySelectorAll(".chart")].map((each) => undrawn.get(each)()));
const clearCharts = () => document.querySelectorAll(".chart").forEach((each) => Plotly.purge(each));

function sparkline(values) {
  const known = values.filter((value) => value != null);
  const low = Math.min(...known);
  const range = Math.max(...known) - low || 1;
  const points = values.flatMap((value, i) =>
    value == null ? [] : `${(i / (values.length - 1)) * 156 + 2},${42 - ((value - low) / range) * 40}`);
  return svg("svg", { class: "spark", viewBox: "0 0 160 44", role: "img", "aria-label": "Time of the worst case, run by run" },
    svg("polyline", { points: points.join(" ") }));
}
