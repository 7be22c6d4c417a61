// The list of steps, the search and the keys.

const byId = (id) => document.getElementById(id);
const PAIRED = DATA.runs.length === 2;
const SIDES = PAIRED ? ["A", "B"] : [""];
const STATUS = { request: "request differs", result: "result differs", moved: "out of order", removed: "only in A", added: "only in B" };
const LONG_RUN = 60; // rows
const ROW_HEIGHT = 30; // as in page.css
const UNITS = [[3.6e6, "h"], [6e4, "min"], [1e3, "s"], [1, "ms"]];
const LONGEST = Math.max(...DATA.runs.map((run) => run.length));

// A row is a step of each run. The last, which has none, is for how the runs ended.
const rows = PAIRED
  ? DATA.rows.map(([a, b, status]) => ({ steps: [a, b].map((n, side) => DATA.runs[side].byNumber.get(n)), status }))
  : DATA.runs[0].steps.map((step) => ({ steps: [step] }));
rows.push({ steps: [], status: DATA.endsDiffer || DATA.first?.row === null ? "result" : undefined });
const state = { row: null, view: "Conversation", pattern: null, shown: rows };

function drawHeader() {
  document.title = `${DATA.runs.map((run) => run.name).join(" / ")} · otel-replay`;
  document.body.classList.toggle("paired", PAIRED);
  DATA.runs.forEach((run, at) => {
    const title = el("h1", "", PAIRED && el("span", "side", SIDES[at]), el("span", "name", run.name), el("span", `state ${run.state}`, run.state));
    const facts = factsView(run.facts, PAIRED ? run.trace.slice(0, 12) : run.trace);
    byId("runs").append(el("div", "", title, facts));
  });
  const keys = [["j k", "step"], ["n", PAIRED ? "next difference" : "next error"], ["1 2 3", "view"], ["c", "copy fork"]];
  byId("keys").append(...keys.map(([names, what]) => el("span", "", ...names.split(" ").map((name) => el("kbd", "", name)), what)));
}

function drawVerdict() {
  const verdict = byId("verdict");
  if (PAIRED) {
    if (!DATA.first) return verdict.append(el("p", "same", "The runs are the same: every request, every result, and the outcome."));
    const row = rows.at(DATA.first.row ?? -1);
    const step = row.steps.find(Boolean);
    const link = button(step ? `First divergence at step ${step.number}` : "First divergence", "link", () => choose(row));
    verdict.append(el("p", "differs", link, DATA.first.what));
    if (DATA.first.values.some(Boolean)) {
      const values = DATA.first.values.map((value, at) => el("span", "value", el("span", "side", SIDES[at]), el("code", "", value)));
      verdict.firstChild.append(...values);
    }
  } else {
    const error = DATA.runs[0].ending.map(toBlock).find((block) => block.kind === "error");
    if (error) verdict.append(el("p", "error", button("Failed", "link", () => choose(rows.at(-1))), el("code", "", error.text.slice(0, 300))));
  }
}

/** In a long run the axis covers only the rows in view, or no overlap between steps could be seen. */
function drawTimes() {
  const list = byId("steps");
  const follows = rows.length > LONG_RUN;
  const top = Math.floor(list.scrollTop / ROW_HEIGHT);
  const inView = follows ? state.shown.slice(top, top + Math.ceil(list.clientHeight / ROW_HEIGHT) + 1) : rows;
  const bars = inView.flatMap((row) => row.bars);
  const fits = follows && bars.length > 0;
  const first = fits ? Math.min(...bars.map(({ step }) => step.start)) : 0;
  const last = fits ? Math.max(...bars.map(({ step }) => step.start + step.length)) : LONGEST;

  const rough = Math.max(last - first, 0.01) / (PAIRED ? 2 : 4);
  const [unit, name] = UNITS.find(([size]) => rough >= size * 0.5 || (size <= 1e3 && first >= size)) ?? UNITS.at(-1);
  const power = unit * 10 ** Math.floor(Math.log10(rough / unit));
  const gap = power * [1, 2, 5, 10].find((factor) => factor * power >= rough * 0.99);
  const from = Math.floor(first / gap) * gap;
  const percent = (time) => (100 * time) / Math.max(last - from, 0.01);

  const ticks = [];
  for (let time = from; percent(time - from) < 84 && ticks.length < 8; time += gap) {
    ticks.push(el("span", "tick", time ? `${+(time / unit).toPrecision(8)} ${name}` : "0"));
    ticks.at(-1).style.left = `${percent(time - from)}%`;
  }
  byId("axis").querySelector(".track").replaceChildren(...ticks);
  for (const row of inView) row.node.style.setProperty("--gap", `${percent(gap)}%`);
  for (const { step, node } of bars) {
    node.style.left = `min(${Math.max(percent(step.start - from), 0)}%, 100% - 3px)`;
    node.style.width = `${percent(step.length)}%`;
  }
}

/** A few words of what came back, or of what a tool was given. */
function gist(step) {
  const blocks = step.kind === "model" || step.failed ? step.answer : step.asked;
  const first = (kind) => blocks.find((block) => block[1] === kind);
  const calls = blocks.filter((block) => block[1] === "call").map((block) => block[2]);
  if (calls.length && !step.failed) return `→ ${[...new Set(calls)].join(", ")}`;
  const said = first("error") ?? first("text");
  return (said ? [said] : blocks.slice(0, 4)).map((block) => text(block[3]).slice(0, 120)).join(", ");
}

function drawRow(row, at) {
  const step = row.steps.find(Boolean);
  row.bars = row.steps.flatMap((step, side) =>
    step ? [{ step, node: el("span", `bar ${step.kind} side-${side}${step.failed ? " failed" : ""}`) }] : [],
  );
  const track = el("span", "track", ...row.bars.map((bar) => bar.node));
  const numbers = SIDES.map((_, side) => el("span", "number", String(row.steps[side]?.number ?? "")));
  const label = step
    ? el("span", "label", el("b", "", step.label), el("span", "gist", STATUS[row.status] ?? gist(step)))
    : el("span", "label", el("b", "", "Outcome"), el("span", "gist", DATA.runs.map((run) => run.state).join(" / ")));
  label.style.setProperty("--depth", Math.min(step?.depth ?? 0, 6));
  const failed = step ? row.steps.some((each) => each?.failed) : DATA.runs.some((run) => run.state === "failed");
  const differs = row.status && row.status !== "same";
  row.notable = PAIRED ? differs : failed;
  const classes = ["row", step?.kind ?? "end", failed && "failed", differs && `differs ${row.status}`];
  row.node = el("div", classes.filter(Boolean).join(" "), ...numbers, label, track, el("span", "took", step?.took));
  row.node.id = `row-${at}`;
  row.node.setAttribute("role", "option");
  row.node.setAttribute("aria-selected", "false");
  row.node.addEventListener("click", () => choose(row));
  byId("steps").append(row.node);
}

function drawDetails() {
  const { row, view, pattern } = state;
  const ended = !row.steps.length;
  const views = SIDES.map((side, at) =>
    ended
      ? endView(DATA.runs[at], DATA.runs[1 - at], pattern, side)
      : stepView(row.steps[at], row.steps[1 - at], view, pattern, side),
  );
  byId("details").replaceChildren(...views);
  byId("details").scrollTop = 0;
  byId("details").querySelector("mark")?.scrollIntoView({ block: "nearest" });
  for (const tab of byId("tabs").children) {
    tab.setAttribute("aria-selected", String(tab.textContent === view && !ended));
    tab.disabled = ended;
  }
}

function choose(row, block = "nearest") {
  if (!row) return;
  state.row?.node.setAttribute("aria-selected", "false");
  state.row = row;
  row.node.setAttribute("aria-selected", "true");
  byId("steps").setAttribute("aria-activedescendant", row.node.id);
  row.node.scrollIntoView({ block });
  drawDetails();
}

function show(view) {
  state.view = view;
  drawDetails();
}

function search(query) {
  const pattern = query ? new RegExp(query.replace(/[\\^$.*+?()[\]{}|]/g, "\\$&"), "gi") : null;
  const known = new Map();
  const has = (index) => known.get(index) ?? known.set(index, text(index).search(pattern) >= 0).get(index);
  const inStep = (step) =>
    step && ([step.label, step.site, ...step.answer.map((block) => block[2])].join("\n").search(pattern) >= 0 || textsOf(step).some(has));
  const inEnds = () => DATA.runs.some((run) => [...run.opening, ...run.found, ...run.outputs, ...run.ending].some((block) => has(block[3])));
  for (const row of rows) row.node.hidden = Boolean(pattern) && !(row.steps.length ? row.steps.some(inStep) : inEnds());
  state.pattern = pattern;
  state.shown = rows.filter((row) => !row.node.hidden);
  const found = state.shown.filter((row) => row.steps.length).length;
  byId("count").textContent = pattern ? `${found.toLocaleString("en")} of ${(rows.length - 1).toLocaleString("en")}` : "";
  byId("none").hidden = state.shown.length > 0;
  choose(state.row.node.hidden ? (state.shown[0] ?? state.row) : state.row);
  drawTimes();
}

function move(by) {
  const at = state.shown.indexOf(state.row) + by;
  choose(state.shown[Math.max(0, Math.min(at, state.shown.length - 1))]);
}

/** The next row that passes, going round. */
function next(passes, backwards) {
  const order = backwards ? [...state.shown].reverse() : state.shown;
  const at = order.indexOf(state.row) + 1;
  choose([...order.slice(at), ...order.slice(0, at)].find(passes));
}

function switchTheme() {
  const root = document.documentElement;
  const dark = root.style.colorScheme ? root.style.colorScheme === "dark" : matchMedia("(prefers-color-scheme: dark)").matches;
  root.style.colorScheme = dark ? "light" : "dark";
}

const LIST_KEYS = {
  ArrowDown: () => move(1),
  ArrowUp: () => move(-1),
  PageDown: () => move(20),
  PageUp: () => move(-20),
  Home: () => move(-Infinity),
  End: () => move(Infinity),
};
const KEYS = {
  j: () => move(1),
  k: () => move(-1),
  n: () => next((row) => row.notable),
  N: () => next((row) => row.notable, true),
  c: () => document.querySelector(".copy")?.click(),
  t: switchTheme,
  "/": () => byId("search").select(),
  ...Object.fromEntries(Object.keys(VIEWS).map((view, at) => [at + 1, () => show(view)])),
};
const SEARCH_KEYS = {
  ArrowDown: () => move(1),
  ArrowUp: () => move(-1),
  Enter: (event) => next(() => true, event.shiftKey),
  Escape: () => {
    byId("search").value = "";
    search("");
    byId("steps").focus();
  },
};

document.addEventListener("keydown", (event) => {
  if (event.ctrlKey || event.metaKey || event.altKey) return;
  // In the pane of details, the arrows are left to scroll it.
  const anywhere = byId("details").contains(event.target) ? KEYS : { ...KEYS, ...LIST_KEYS };
  const action = (event.target === byId("search") ? SEARCH_KEYS : anywhere)[event.key];
  if (!action) return;
  event.preventDefault();
  action(event);
});
byId("search").addEventListener("input", (event) => search(event.target.value));
byId("steps").addEventListener("scroll", drawTimes);
new ResizeObserver(drawTimes).observe(byId("steps"));
byId("theme").addEventListener("click", switchTheme);
for (const view of Object.keys(VIEWS)) {
  byId("tabs").append(button(view, "", () => show(view)));
  byId("tabs").lastChild.setAttribute("role", "tab");
}

drawHeader();
drawVerdict();
byId("axis").append(...SIDES.map((side) => el("span", "number", side || "#")), el("span", "label", "Step"), el("span", "track"));
rows.forEach(drawRow);
const lastError = () => DATA.runs[0].state === "failed" && rows.findLast((row) => row.notable && row.steps.length);
choose(DATA.first ? rows.at(DATA.first.row ?? -1) : lastError() || rows[0], "center");
byId("steps").focus({ preventScroll: true });
