// One finding or step: where the error lies, which cases have it, and how to reproduce it.
"use strict";

const box = (x, width, kind) => svg("rect", { x, y: 24, width, height: 30, class: kind });
const caption = (x, y, anchor, words) => svg("text", { x, y, "text-anchor": anchor }, words);
const picture = (description, ...parts) =>
  svg("svg", { class: "picture", viewBox: "0 0 420 78", role: "img", "aria-label": description }, parts);

// The buffer, with the stray access before it, after it or inside it. Not to scale.
function bufferPicture({ buffer, buffer_bytes: bytes, side, distance_bytes: distance, offset_bytes: offset }) {
  const name = caption(210, 72, "middle", bytes == null ? buffer : `${buffer}, ${whole(bytes)} bytes`);
  const reach = distance ? `up to ${whole(distance)} bytes ` : "";
  const marks = {
    end: [box(360, 40, "wrong"), caption(420, 16, "end", `${reach}past its end ↓`)],
    start: [box(20, 40, "wrong"), caption(0, 16, "start", `↓ ${reach}before its start`)],
  };
  const at = bytes && offset != null ? 60 + (292 * Math.min(offset, bytes)) / bytes : 206;
  const inside = offset == null ? [box(60, 300, "wrong")] : [box(at, 8, "wrong"), caption(210, 16, "middle", `at byte ${whole(offset)}`)];
  return picture(`Where ${buffer} is touched`, box(60, 300, "right"), side === "end" || side === "start" ? marks[side] : inside, name);
}

function devicePicture({ buffer, buffer_device: home, launching_device: user }) {
  const name = (device) => (device < 0 ? "host" : `device ${device}`);
  return picture("The two devices", box(10, 150, "right"), box(260, 150, "wrong"),
    caption(85, 16, "middle", name(user)), caption(335, 16, "middle", name(home)),
    caption(210, 44, "middle", "uses →"), caption(85, 72, "middle", "the kernel"), caption(335, 72, "middle", buffer));
}

// One index of the wrong element, along its whole axis.
function indexPicture(axis, index, size) {
  const width = Math.max(400 / size, 4);
  const at = 10 + (size > 1 ? ((400 - width) * index) / (size - 1) : 0);
  return picture(`${axis} ${index} of ${size}`, box(10, 400, "right"), box(at, width, "wrong"),
    caption(10, 16, "start", `${axis} ${whole(index)} of ${whole(size)}`), caption(10, 72, "start", "0"), caption(410, 72, "end", whole(size - 1)));
}

function boundPicture(got, expected, bound, what) {
  const span = Math.max(Math.abs(got - expected), bound) * 1.1;
  const at = (value) => 210 + ((value - expected) / span) * 200;
  const width = Math.max(at(expected + bound) - at(expected - bound), 2);
  return picture(`The ${what} beside its bound`, svg("line", { x1: 10, x2: 410, y1: 39, y2: 39 }),
    box(210 - width / 2, width, "right"), box(at(got) - 2, 4, "wrong"),
    caption(got > expected ? 420 : 0, 16, got > expected ? "end" : "start", `${what} ${got.toPrecision(5)}`),
    caption(210, 72, "middle", `allowed: ${expected.toPrecision(5)} ± ${bound.toPrecision(2)}`));
}

function errorPictures(details, axes) {
  const known = (...names) => names.every((name) => Number.isFinite(details[name]));
  const size = (axis) => Number(axes.get(axis));
  const values = axes.get("operator").includes("mla") ? 512 : size("dim");
  const longest = Math.max(...(axes.get("len") ?? "").split(":").map(Number));
  const sizes = { request: size("batch"), token: size("tokens"), head: size("heads"), dim: values, position: longest, key: longest };
  const pictures = Object.entries(sizes).filter(([axis, most]) => known(axis) && details[axis] < most && most > 1)
    .map(([axis, most]) => indexPicture(axis, details[axis], most));
  if (known("buffer_device", "launching_device")) pictures.push(devicePicture(details));
  else if (details.buffer) pictures.push(bufferPicture(details));
  if (known("got", "expected", "bound")) pictures.push(boundPicture(details.got, details.expected, details.bound, "value"));
  if (known("gain", "bound")) pictures.push(boundPicture(1 + details.gain, 1, details.bound, "gain"));
  if (known("wrong_rows", "rows")) {
    const words = `${whole(details.wrong_rows)} of ${whole(details.rows)} rows are wrong`;
    pictures.push(picture(words, box(10, 400, "right"), box(10, Math.max((400 * details.wrong_rows) / details.rows, 2), "wrong"), caption(10, 16, "start", words)));
  }
  return pictures;
}

// Which of the job's cases have it, over the axes that best tell them from the rest.
function spreadMap(event, track, first) {
  const members = new Set(event.rows.map((index) => track.rows[index].case));
  const ran = track.rows.filter((row) => row.kernel === first.kernel && (members.has(row.case) || (!row.gone && row.verdict !== "unsupported")));
  const rows = [...groupBy(ran, (row) => row.case).values()].map(([row]) => row);
  const varying = varyingAxes(rows).filter((axis) => axis !== "check");
  const [x, y = "kernel"] = [...new Set([...Object.keys(event.shared).filter((axis) => varying.includes(axis)), ...varying])];
  const describe = (cell) => {
    const hit = cell.filter((row) => members.has(row.case)).length;
    return { kind: hit ? "fail" : "plain", content: h(hit ? "b" : "small", {}, `${whole(hit)} of ${whole(cell.length)}`) };
  };
  const linkOf = (_, q) => link("cases", { job: trackName(site.tracks[event.track]), q });
  return x && [h("h2", {}, "Cases that have it"), heatMap(rows, x, y, describe, linkOf)];
}

function bisectRecipe(event) {
  if (!event.bisect) return null;
  return [
    h("h2", {}, "Find the commit"),
    muted("With the bisect script of kvgate's CI jobs, and KVGATE_KERNEL and KVGATE_BUILD_COMMAND set as for the nightly job:"),
    command(event.bisect),
  ];
}

pages.set("event", async (query) => {
  const { track, row } = await findRow(query);
  const event = site.events.find((each) =>
    each.track === row.track && each.since === query.get("since") && each.kind === query.get("kind") && each.rows.includes(row.index));
  if (!event) return pages.get("case")(query);
  const { finding } = event;
  // Some checks fail on a variant of the case, which has other sizes.
  const pictures = finding ? errorPictures(finding.details, axesOf(String(finding.details.variant ?? row.case), track.defaults)) : [];
  const details = Object.entries({ kind: finding?.kind, repeats: finding?.repeats, ...finding?.details }).filter(([, value]) => value != null && value !== "");
  return [
    h("h1", {}, badge(event.state, STATE_SIGNS[event.state]), " ", event.title),
    eventFacts(event),
    h("h2", {}, "Reproduce it"),
    command(event.again),
    pictures.length > 0 && [h("h2", {}, "Where the error lies"), h("div", { class: "pictures" }, pictures)],
    details.length > 0 && h("dl", {}, details.map(([name, value]) => [h("dt", {}, name), h("dd", {}, String(value))])),
    spreadMap(event, track, row),
    h("h2", { class: "id" }, "History of ", h("a", { href: rowLink(row) }, row.case)),
    (await caseHistory(track, row)).content,
    bisectRecipe(event),
    event.rows.length > 1 && [h("h2", {}, "All of them, in the latest run"), casesTable(event.rows.map((index) => track.rows[index]), query)],
  ];
});
