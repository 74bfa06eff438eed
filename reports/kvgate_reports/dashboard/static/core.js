// Loading, routing and building elements. Text reaches the page only as text nodes.
"use strict";

const VERDICTS = ["absent", "pass", "fail", "unsupported", "not_run", "known_failure"];
const SIGNS = { absent: "·", pass: "✓", fail: "✕", unsupported: "–", not_run: "?", known_failure: "!" };
const PAGE_ROWS = 200;
const pages = new Map();
const received = new Map();
const scripts = new Map();
let site;

function receive(name, json) {
  received.set(name, JSON.parse(json));
}

function loadScript(path) {
  if (!scripts.has(path)) {
    scripts.set(path, new Promise((onload, reject) => {
      const onerror = () => reject(new Error(`could not load ${path}`));
      document.head.append(h("script", { src: `${path}?${document.body.dataset.stamp}`, onload, onerror }));
    }));
  }
  return scripts.get(path);
}

async function load(name) {
  await loadScript(`kvgate-data/${name}.js`);
  return received.get(name);
}

function axesOf(id, defaults) {
  const [operator, rest = ""] = id.split(/\/(.*)/s);
  const stated = rest.split(",").filter(Boolean).map((pair) => pair.split(/=(.*)/s));
  return new Map([["operator", operator], ...Object.entries(defaults[operator] ?? {}), ...stated]);
}

// A track's latest records, each with its index and its value on every axis.
async function loadTrack(number) {
  const track = await load(`latest-${number}`);
  track.rows.forEach((row, index) => {
    if (row.axes) return;
    const axes = axesOf(row.case, track.defaults).set("kernel", row.kernel).set("check", row.check);
    const unstated = Object.hasOwn(track.defaults, axes.get("operator")) ? "n/a" : "default";
    Object.assign(row, { index, axes, unstated, track: number });
  });
  return track;
}

function fill(element, attributes, children) {
  for (const [name, value] of Object.entries(attributes)) {
    if (name.startsWith("on")) element[name] = value;
    else if (value !== false && value != null) element.setAttribute(name, value);
  }
  element.append(...children.flat(Infinity).filter((child) => child != null && child !== false));
  return element;
}

const h = (tag, attributes = {}, ...children) => fill(document.createElement(tag), attributes, children);
const svg = (tag, attributes = {}, ...children) =>
  fill(document.createElementNS("http://www.w3.org/2000/svg", tag), attributes, children);

// The address is #page?key=value, so every view can be bookmarked, also from a file.
function address() {
  const [page, query] = location.hash.slice(1).split(/\?(.*)/s);
  return { page: page || "overview", query: new URLSearchParams(query) };
}

function link(page, values = {}) {
  const query = new URLSearchParams(Object.entries(values).filter(([, value]) => value)).toString();
  return `#${page}${query && "?" + query}`;
}

function linkWith(changes) {
  const { page, query } = address();
  return link(page, { ...Object.fromEntries(query), ...changes });
}

// Tracks go by name, since their numbers change as jobs are added.
const trackName = (track) => `${track.kernel} · ${track.job} · ${track.device}`;
const caseLink = (number, [kernel, id, check]) =>
  link("case", { job: trackName(site.tracks[number]), kernel, id, check });
const rowLink = (row) => caseLink(row.track, [row.kernel, row.case, row.check]);

function chosenTrack(query, eligible = () => true) {
  const named = site.tracks.findIndex((track) => trackName(track) === query.get("job"));
  if (named >= 0 && eligible(site.tracks[named])) return named;
  const size = (track) => (track.timed ? 1e9 : 0) + track.counts[1] + track.counts[2];
  return site.tracks.indexOf(site.tracks.filter(eligible).sort((a, b) => size(b) - size(a))[0]);
}

function select(label, key, options, current, cleared = {}) {
  const onchange = (event) => (location.hash = linkWith({ ...cleared, [key]: event.target.value }));
  return h("label", {}, label, h("select", { id: `choose-${key}`, onchange },
    options.map((value) => h("option", { value, selected: value === current }, value || "all"))));
}

function trackSelect(number, eligible = () => true) {
  return select("Job", "job", site.tracks.filter(eligible).map(trackName), trackName(site.tracks[number]), { q: "" });
}

function filterBox(query) {
  const onchange = (event) => (location.hash = linkWith({ q: event.target.value.trim(), rows: "" }));
  return h("label", { class: "wide" }, "Filter", h("input", {
    id: "choose-q", type: "search", value: query.get("q"), placeholder: "page=16 kv=fp8, or any text", onchange,
  }));
}

const axisValue = (row, axis) => row.axes.get(axis) ?? row.unstated;

// Every word must hold: axis=value exactly, anything else as part of the id, name or verdict.
function filtered(rows, query) {
  const words = (query.get("q") ?? "").match(/(?:[^\s"]|"[^"]*")+/g) ?? [];
  const tests = words.map((quoted) => {
    const word = quoted.replaceAll('"', "");
    const [, axis, value] = word.match(/^(\w+)=([^=]*)$/s) ?? [];
    if (axis) return (row) => axisValue(row, axis).toLowerCase() === value.toLowerCase();
    return (row) => `${row.name ?? ""} ${row.case} ${row.verdict}`.toLowerCase().includes(word.toLowerCase());
  });
  return rows.filter((row) => !row.gone && tests.every((test) => test(row)));
}

const filterWord = (axis, value) => `${axis}=${/\s/.test(value) ? `"${value}"` : value}`;

function table(header, rows, attributes = {}) {
  const cell = (content) => (content instanceof HTMLTableCellElement ? content : h("td", {}, content));
  return h("div", { class: "scroll", tabindex: 0 }, h("table", attributes,
    h("thead", {}, h("tr", {}, header.map((name) => (name instanceof Node ? name : h("th", { scope: "col" }, name))))),
    h("tbody", {}, rows.map((cells) => h("tr", {}, cells.map(cell))))));
}

function longTable(header, items, cellsOf, query) {
  const limit = Number(query.get("rows")) || PAGE_ROWS;
  const more = h("a", { href: linkWith({ rows: limit * 5 }) }, "Show more");
  return [
    table(header, items.slice(0, limit).map(cellsOf)),
    items.length > limit && h("p", {}, `${whole(limit)} of ${whole(items.length)}. `, more),
  ];
}

const whole = (value) => value.toLocaleString("en-US");
const figure = (value) => value.toLocaleString("en-US", value >= 1000 ? { maximumFractionDigits: 0 } : { maximumSignificantDigits: 3 });
const number = (text) => h("td", { class: "number" }, text);
const numberHead = (text) => h("th", { class: "number", scope: "col" }, text);
const badge = (word, sign) => h("span", { class: `badge ${word}` }, `${sign} ${word.replace("_", " ")}`);
const verdictBadge = (verdict) => badge(verdict, SIGNS[verdict]);
const muted = (...content) => h("p", { class: "muted" }, content);
const natural = new Intl.Collator("en", { numeric: true }).compare;
const distinct = (values) => [...new Set(values)].sort(natural);
const quote = (word) => (/^[\w@%+=:,./-]+$/.test(word) ? word : `'${word.replaceAll("'", "'\\''")}'`);

function median(values) {
  const sorted = [...values].sort((a, b) => a - b);
  return (sorted[sorted.length >> 1] + sorted[(sorted.length - 1) >> 1]) / 2;
}

function groupBy(items, keyOf) {
  const groups = new Map();
  for (const item of items) {
    const key = keyOf(item);
    if (!groups.has(key)) groups.set(key, []);
    groups.get(key).push(item);
  }
  return groups;
}

function caseCell(row) {
  return h("td", { class: "id" }, row.name && h("b", {}, row.name, " "), h("a", { href: rowLink(row) }, row.case));
}

function command(text) {
  const code = h("code", {}, text);
  const onclick = () => {
    getSelection().selectAllChildren(code);
    navigator.clipboard?.writeText(text).catch(() => {});
  };
  return h("div", { class: "command" }, code, h("button", { onclick }, "Copy"));
}

let shownPage;

async function show() {
  const wanted = location.hash;
  const { page, query } = address();
  const main = document.querySelector("main");
  const focused = document.activeElement.id;
  main.setAttribute("aria-busy", true);
  let content;
  try {
    site ??= await load("overview");
    content = await (pages.get(page) ?? pages.get("overview"))(query);
  } catch (error) {
    content = h("p", { role: "alert" }, `This page could not be shown: ${error.message}`);
  }
  if (wanted !== location.hash) return;
  clearCharts();
  main.replaceChildren(h("div", {}, content));
  await drawCharts();
  for (const tab of document.querySelectorAll("nav a")) tab.ariaCurrent = tab.hash === `#${page}` ? "page" : null;
  if (page !== shownPage) scrollTo(0, 0);
  else if (focused) document.getElementById(focused)?.focus();
  shownPage = page;
  document.title = `kvgate: ${main.querySelector("h1")?.textContent ?? page}`;
  main.dataset.shown = wanted;
  main.removeAttribute("aria-busy");
}

addEventListener("hashchange", show);
addEventListener("DOMContentLoaded", show);
matchMedia("(prefers-color-scheme: dark)").addEventListener("change", show);
