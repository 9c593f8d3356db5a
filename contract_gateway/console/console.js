// Asks for the state while the tab is visible. What can no longer be vouched for is taken off the page.
const EVERY = 150, PATIENCE = 2000; // ms; a silent gateway takes 1000 to notice

const problem = (headline, detail) => ({ status: { state: "console_quiet", level: "bad", headline, detail, notes: [], tables: {} }, pictures: [] });
const SILENT = problem("CONSOLE SILENT", "no answer from the console, so the arm's state is unknown. Use `contract-gateway stop` or the power switch.");
const LOCKED = problem("WRONG ADDRESS", "each start of the console has its own address. Open the one that `contract-gateway status` prints.");
const PAUSED = problem("PAUSED", "this page does not update while it is hidden.");

function ask(path, method, patience) {
  const headers = { Authorization: `Bearer ${location.hash.slice(1)}` };
  return fetch(path, { method, headers, signal: AbortSignal.timeout(patience) });
}

function table([title, rows]) {
  const cell = (child, className = "") => element("td", { className }, child);
  const line = ({ name, text, note, level, share }) =>
    element("tr", { className: level }, cell(name), cell(text, "number"), cell(share === null ? "" : element("progress", { value: share })), cell(note));
  return element("section", { id: title }, element("h2", {}, title), element("table", {}, element("tbody", {}, ...rows.map(line))));
}

// The images stay in place from one look to the next, so that they do not flicker.
function showPictures(pictures, channels) {
  const shelf = byId("pictures");
  while (shelf.children.length > pictures.length) shelf.lastChild.remove();
  pictures.forEach(([name, src], at) => {
    const figure = shelf.children[at] ?? shelf.appendChild(element("figure", {}, element("img"), element("figcaption")));
    const { level, note } = channels.find((row) => row.name === name);
    figure.className = level === "good" ? "" : level;
    Object.assign(figure.firstChild, { src, alt: name });
    figure.lastChild.textContent = level === "good" ? name : `${name}: ${note}`;
  });
  byId("cameras").hidden = !pictures.length;
}

function show({ status, pictures }) {
  const quiet = status.state.endsWith("quiet");
  const say = (id, text) => byId(id).textContent === text || (byId(id).textContent = text); // keeps a selection
  byId("banner").className = quiet ? "quiet" : status.level;
  say("headline", (document.title = status.headline + (status.shadow ? " · SHADOW GATE" : "")));
  say("detail", status.detail);
  say("notes", status.notes.join(" "));
  byId("reset").disabled = quiet || !status.latched;
  byId("recover").disabled = quiet || status.state !== "hold";
  byId("tables").replaceChildren(...Object.entries(status.tables).map(table));
  showPictures(pictures, status.tables.channels);
  if (status.state === "hold") say("last", `Last hold seen here, at ${new Date().toLocaleTimeString()}: ${status.detail}`);
}

async function look() {
  if (document.hidden) return PAUSED;
  try {
    const reply = await ask("status", "GET", PATIENCE);
    return reply.status === 403 ? LOCKED : await reply.json();
  } catch {
    return SILENT;
  }
}

async function press(button) {
  const tell = (words) => Object.assign(byId("answer"), { hidden: false, textContent: `${button.textContent} at ${new Date().toLocaleTimeString()}: ${words}` });
  tell("waiting for the gate.");
  try {
    const reply = await ask(button.id, "POST", 12000);
    const { done, words } = reply.status === 403 ? { words: LOCKED.status.detail } : await reply.json();
    tell(done ? "done." : `NOT DONE. ${words}`);
  } catch {
    tell(`NOT CONFIRMED: ${SILENT.status.detail}`);
  }
}

for (const button of byId("orders").children) button.onclick = () => press(button);
document.addEventListener("visibilitychange", () => document.hidden && show(PAUSED));
(async () => {
  for (;;) {
    show(await look());
    await new Promise((resume) => setTimeout(resume, EVERY));
  }
})();
