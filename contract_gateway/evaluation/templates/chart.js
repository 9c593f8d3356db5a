// Stacked panels on one time axis. The page has every step, and draws what the visible range needs.
const COLOUR = { ink: "#1b2430", faint: "#5d6877", rule: "#dfe3e9", blue: "#1f63c6", amber: "#f9c878", orange: "#d98200", red: "#c22f2f", purple: "#8a4fc7", teal: "#0e8585" };
const BUCKETS = 700; // across the visible range
const PANEL = 52, GAP = 12, HEADING = 30, MARGIN = 175; // pixels

// Plotly reads tags in its labels.
const literal = (text) => text.replaceAll("&", "&amp;").replaceAll("<", "&lt;").replaceAll(">", "&gt;");
const shortened = (text) => literal(text.length > 19 ? `${text.slice(0, 8)}…${text.slice(-10)}` : text);

// The steps between two times, and one more at each end, in runs of equal length.
function buckets(time, [from, to]) {
  const first = Math.max(0, time.findLastIndex((t) => t < from));
  const end = Math.min(time.length, time.findLastIndex((t) => t <= to) + 2);
  const size = Math.ceil((end - first) / BUCKETS), found = [];
  for (let start = first; start < end; start += size) found.push([start, Math.min(end, start + size)]);
  return found;
}

// Each bucket's lowest and highest step, so that no spike is lost. A bucket with no value breaks the line.
function thin(time, values, runs) {
  const x = [], y = [];
  for (const [start, end] of runs) {
    let low = -1, high = -1;
    for (let step = start; step < end; step++) {
      if (!Number.isFinite(values[step])) continue;
      if (low < 0 || values[step] < values[low]) low = step;
      if (high < 0 || values[step] > values[high]) high = step;
    }
    for (const step of low === high ? [low] : [Math.min(low, high), Math.max(low, high)]) {
      x.push(time[step < 0 ? start : step]);
      y.push(step < 0 ? null : values[step]);
    }
  }
  return { x, y };
}

// The first step in each bucket that passes the test.
function marked(runs, test) {
  return runs.flatMap(([start, end]) => {
    for (let step = start; step < end; step++) if (test(step)) return [step];
    return [];
  });
}

function figure(episode, range) {
  const { time, column, names, period } = episode, runs = buckets(time, range);
  const data = [], shapes = [], annotations = [], panels = [];
  let top = 0, axis = "";

  function heading(text, ...keys) {
    const key = keys.map(([colour, mark, words]) => `<span style="color:${colour}">${mark}</span> ${words}`);
    annotations.push({ text: `<b>${text}</b>`, top: top + HEADING / 2, x: 0, xanchor: "left", xshift: -MARGIN });
    annotations.push({ text: key.join("    "), top: top + HEADING / 2, x: 1, xanchor: "right", font: { size: 11, color: COLOUR.faint } });
    top += HEADING;
  }
  function panel(name, settings = {}) {
    panels.push({ top, settings });
    axis = panels.length > 1 ? `y${panels.length}` : "y";
    annotations.push({ text: shortened(name), hovertext: literal(name), top: top + PANEL / 2, x: 0, xanchor: "left", xshift: -MARGIN });
    top += PANEL + GAP;
  }
  function dots(name, x, y, marker) {
    if (x.length) data.push({ name, x, y, yaxis: axis, mode: "markers", marker, cliponaxis: false, hoverinfo: "skip" });
  }
  function line(name, values, color, style = {}) {
    if (!values) return;
    const { x, y } = thin(time, values, runs);
    data.push({ name, x, y, yaxis: axis, mode: "lines", line: { color, width: 1.4, simplify: false, ...style }, hovertemplate: "%{y:.4~g}" });
    const alone = (_, at) => y[at] !== null && (y[at - 1] ?? null) === null && (y[at + 1] ?? null) === null;
    if (!style.dash) dots(`${name} alone`, x.filter(alone), y.filter(alone), { color, size: 4 });
    // An infinite value has no height, so it is marked at the panel's edge.
    for (const [value, edge, mark] of [[Infinity, 1, "▲"], [-Infinity, 0, "▼"]]) {
      const steps = values.includes(value) ? marked(runs, (step) => values[step] === value) : [];
      if (!steps.length) continue;
      const path = steps.map((step) => `M${time[step]},0V1`).join("");
      shapes.push({ name: "infinite", type: "path", path, yref: `${axis} domain`, line: { color: COLOUR.red, width: 1.5 } });
      const text = `${mark} ${edge ? "+" : "−"}inf`, x = Math.max(range[0], time[steps[0]]);
      annotations.push({ text, x, xref: "x", xanchor: "left", y: edge, yref: `${axis} domain`, bgcolor: "#fff", font: { color: COLOUR.red, size: 11 } });
    }
  }
  // Shades the steps at which `values` is `value`. The outline keeps a single step visible at any zoom.
  function shade(name, values, value, colour, yref, [low, high] = [0, 1]) {
    const spans = [], near = (range[1] - range[0]) / BUCKETS / 2;
    for (let step = runs[0][0]; step < runs.at(-1)[1]; step++) {
      if (values[step] !== value) continue;
      const end = time[step + 1] ?? time[step] + period;
      if (spans.length && time[step] - spans.at(-1)[1] <= near) spans.at(-1)[1] = end;
      else spans.push([time[step], end]);
    }
    const path = spans.map(([from, to]) => `M${from},${low}H${to}V${high}H${from}Z`).join("");
    if (path) shapes.push({ name, type: "path", path, yref, layer: "below", fillcolor: `${colour}22`, line: { color: `${colour}77`, width: 1 } });
  }

  const outcome = column("outcome"), threshold = column("threshold");
  shade("hold", outcome, 2, COLOUR.red, "paper");
  panel("gate", { range: [-0.3, 2.3], tickvals: [0, 1, 2], ticktext: ["execute", "limit", "hold"] });
  line("outcome", outcome, COLOUR.ink, { shape: "hv" });
  data.at(-1).hovertemplate = "%{y}";

  if (names("age").length) heading("Channel age, ms", [COLOUR.red, "┅", "limit"], [COLOUR.purple, "■", "invalid"], [COLOUR.faint, "■", "unavailable"]);
  for (const name of names("age")) {
    panel(name, { rangemode: "tozero" });
    line("age", column("age", name), COLOUR.teal);
    line("limit", column("limit", name), COLOUR.red, { dash: "dot", width: 1 });
    for (const [state, value, colour] of [["invalid", 1, COLOUR.purple], ["unavailable", 2, COLOUR.faint]]) {
      const before = shapes.length;
      shade(state, column("validity", name), value, colour, `${axis} domain`);
      if (shapes.length > before) shapes.at(-1).fillcolor = `${colour}88`;
    }
  }

  const over = episode.shadow ? [COLOUR.orange, "●", "over, but no veto"] : [COLOUR.red, "●", "over"];
  if (names("score").length) heading(episode.shadow ? "Scores (shadow)" : "Scores", [COLOUR.red, "┅", "threshold"], over, [COLOUR.red, "▲", "+inf: the scorer failed"]);
  for (const name of names("score")) {
    const score = column("score", name);
    panel(name, { rangemode: "tozero" });
    line("score", score, COLOUR.blue);
    line("threshold", threshold, COLOUR.red, { dash: "dot", width: 1 });
    const steps = marked(runs, (step) => score[step] >= threshold?.[step] && score[step] < Infinity);
    dots("over", steps.map((step) => time[step]), steps.map((step) => score[step]), { color: over[0], size: 5 });
  }

  const kinds = [["proposed", COLOUR.amber, 5], ["applied", COLOUR.blue, 1.5], ["measured", COLOUR.ink, 1]];
  const joints = new Set(kinds.flatMap(([kind]) => names(kind)));
  if (joints.size) heading("Joints", ...kinds.map(([kind, colour]) => [colour, "━", kind]));
  for (const name of joints) {
    panel(name);
    for (const [kind, colour, width] of kinds) line(kind, column(kind, name), colour, { width });
  }

  if (names("figure").length) heading("Figures");
  for (const name of names("figure")) {
    panel(name);
    line("value", column("figure", name), COLOUR.purple);
  }

  const height = top - GAP, share = (pixels) => Math.max(0, 1 - pixels / height);
  const layout = {
    height: height + 32, margin: { l: MARGIN, r: 10, t: 26, b: 6 }, showlegend: false, hovermode: "x unified", dragmode: "zoom", shapes,
    plot_bgcolor: "rgba(90, 110, 140, 0.05)", font: { family: "system-ui, sans-serif", size: 12, color: COLOUR.ink },
    xaxis: { range: [...range], anchor: "free", position: 1, side: "top", ticksuffix: " s", hoverformat: ".2f", exponentformat: "none", gridcolor: "#e6eaef", zeroline: false, spikemode: "across", spikethickness: 1 },
    annotations: annotations.map(({ top, ...rest }) => ({ xref: "paper", yref: "paper", y: share(top), yanchor: "middle", showarrow: false, ...rest })),
  };
  panels.forEach(({ top, settings }, at) => {
    const style = { fixedrange: true, nticks: 4, zeroline: false, gridcolor: "#e6eaef", showline: true, linecolor: COLOUR.rule, tickfont: { size: 10, color: COLOUR.faint } };
    layout[at ? `yaxis${at + 1}` : "yaxis"] = { domain: [share(top + PANEL), share(top)], ...style, ...settings };
  });
  return { data, layout, config: { displayModeBar: false, responsive: true, doubleClick: false, showTips: false } };
}
