// Unpacks the chosen episode only, and lists its holds a page at a time.
const PAGE = 40; // holds
const rows = [...byId("episodes").tBodies[0].rows], chart = byId("chart");
let episode;

// The reverse of `Timeline._piece`.
async function unpack(text) {
  const packed = atob(text), bytes = new Uint8Array(packed.length);
  for (let at = 0; at < bytes.length; at++) bytes[at] = packed.charCodeAt(at);
  const stream = new Blob([bytes]).stream().pipeThrough(new DecompressionStream("deflate"));
  const planes = new Uint8Array(await new Response(stream).arrayBuffer());
  const joined = new Uint8Array(planes.length), count = planes.length / 4;
  for (let plane = 0; plane < 4; plane++) for (let at = 0; at < count; at++) joined[4 * at + plane] = planes[plane * count + at];
  return new Float32Array(joined.buffer);
}

async function load(number) {
  const pieces = [...document.querySelectorAll(`script[data-episode="${number}"]`)].map((script) => JSON.parse(script.text));
  const steps = pieces.reduce((sum, piece) => sum + piece.steps, 0), kinds = new Map();
  const unpacked = await Promise.all(pieces.map((piece) => unpack(piece.values)));
  let offset = 0;
  pieces.forEach((piece, which) => {
    piece.columns.forEach(([kind, name], at) => {
      if (!kinds.has(kind)) kinds.set(kind, new Map());
      const columns = kinds.get(kind);
      if (!columns.has(name)) columns.set(name, new Float32Array(steps).fill(NaN));
      columns.get(name).set(unpacked[which].subarray(at * piece.steps, (at + 1) * piece.steps), offset);
    });
    offset += piece.steps;
  });
  const column = (kind, name = "") => kinds.get(kind)?.get(name), names = (kind) => [...(kinds.get(kind)?.keys() ?? [])];
  const holds = pieces.flatMap((piece) => piece.holds), period = Number(byId("episode").dataset.period);
  return { steps, column, names, holds, period, time: column("time"), shadow: rows[number].dataset.shadow === "1" };
}

async function draw(range) {
  if (!episode.steps) return Plotly.purge(chart);
  const end = episode.time.at(-1) + episode.period;
  const [from, to] = range ? [Math.max(0, range[0]), Math.min(end, range[1])] : [0, end];
  await Plotly.react(chart, figure(episode, from < to ? [from, to] : [0, end]));
  chart.removeAllListeners("plotly_relayout").removeAllListeners("plotly_click");
  chart.on("plotly_relayout", (change) => Object.keys(change).some((key) => key.startsWith("xaxis.range")) && draw(chart.layout.xaxis.range));
  chart.on("plotly_click", ({ points: [{ x }] }) => {
    const distance = (hold) => Math.max(hold.time - x, x - hold.time - hold.seconds);
    if (episode.holds.length) choose(episode.holds.reduce((best, hold, at, all) => (distance(hold) < distance(all[best]) ? at : best), 0));
  });
}

function choose(index) {
  list(index - (index % PAGE), index);
  document.querySelector(".hold.chosen").scrollIntoView({ block: "nearest" });
}

function card(hold, index, chosen) {
  const tag = (text, colour = "") => element("span", { className: `tag ${colour}` }, text);
  const [[, cause], ...later] = hold.causes.length ? hold.causes : [[0, { kind: "hold", stage: "gate", detail: "" }]];
  const onclick = () => (choose(index), draw([hold.time - 2, hold.time + hold.seconds + 2]));
  const steps = hold.end - hold.start === 1 ? `step ${hold.start}` : `steps ${hold.start} to ${hold.end - 1}`;
  const picture = ([camera, when, src]) => element("figure", {}, element("img", { src, alt: camera }), element("figcaption", {}, `${camera}\n${when}`));
  const bare = episode.names("age").length > 1 ? "No pictures are kept for this hold." : "";
  return element("div", { className: chosen ? "hold chosen" : "hold" },
    element("div", { className: "bar" },
      element("span", {}, element("b", { className: "bad" }, cause.kind), " ", tag(cause.stage), " ", hold.latched ? tag("latched", "bad") : ""),
      element("button", { onclick }, "Zoom")),
    element("div", { className: "faint" }, `at ${hold.time.toFixed(2)} s for ${hold.seconds.toFixed(2)} s, ${steps}`),
    element("p", {}, cause.detail),
    ...later.map(([time, next]) => element("p", { className: "faint" }, `Then at ${time.toFixed(2)} s (${next.stage}): ${next.detail}`)),
    hold.pictures.length ? element("div", { className: "pictures" }, ...hold.pictures.map(picture)) : element("div", { className: "faint" }, bare));
}

function list(first, chosen) {
  const { holds } = episode, shown = holds.slice(first, first + PAGE), paged = holds.length > PAGE;
  byId("count").textContent = paged ? `Holds ${first + 1} to ${first + shown.length} of ${holds.length}` : holds.length ? "Holds" : "No holds";
  byId("holds").replaceChildren(...shown.map((hold, at) => card(hold, first + at, first + at === chosen)));
  byId("pages").hidden = !paged;
  Object.assign(byId("earlier"), { disabled: !first, onclick: () => list(first - PAGE) });
  Object.assign(byId("later"), { disabled: first + PAGE >= holds.length, onclick: () => list(first + PAGE) });
}

// The episode that the address names, or else the first with a hold.
async function show() {
  const hash = location.hash, named = /^#\d+$/.test(hash) ? rows[Number(hash.slice(1))] : undefined;
  const row = named ?? rows.find((row) => row.dataset.holds !== "0") ?? rows[0], number = rows.indexOf(row);
  const loaded = await load(number);
  if (hash !== location.hash) return; // another was chosen meanwhile
  episode = loaded;
  for (const other of rows) other.classList.toggle("chosen", other === row);
  row.scrollIntoView({ block: "nearest" });
  byId("label").textContent = row.querySelector("a").textContent;
  byId("hint").textContent = episode.steps ? "Holds are shaded red. Drag to zoom in, or click to find the nearest hold." : "This episode has no steps.";
  list(0);
  await draw();
  document.body.dataset.shown = number;
}

byId("whole").onclick = () => draw();
addEventListener("hashchange", show);
show();
