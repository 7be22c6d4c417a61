// The pane that shows one step, or two side by side. Strings only ever become text nodes.

const FOLD = 1600; // characters of a message shown until all is asked for
const RAW_FOLD = 100000;
const STYLED = new Set(["system", "developer", "user", "assistant", "tool"]);

function el(tag, className, ...children) {
  const node = document.createElement(tag);
  if (className) node.className = className;
  for (const child of children) if (child) node.append(child);
  return node;
}

function button(label, className, action) {
  const node = el("button", className, label);
  node.type = "button";
  node.addEventListener("click", () => action(node));
  return node;
}

/** A button that gives way to what it opens, and hands the keyboard's focus on. */
function opener(label, open) {
  return button(label, "more", (node) => {
    const parent = node.parentElement;
    open(node);
    parent.tabIndex = -1;
    parent.focus({ preventScroll: true });
  });
}

/** Where two texts differ, as a range of the first, widened to whole words. */
function changedRange(one, other) {
  const most = Math.min(one.length, other.length);
  let start = 0;
  let tail = 0;
  while (start < most && one[start] === other[start]) start++;
  while (tail < most - start && one[one.length - 1 - tail] === other[other.length - 1 - tail]) tail++;
  let end = one.length - tail;
  for (let n = 0; n < 20 && start > 0 && /\w/.test(one[start - 1]); n++) start--;
  for (let n = 0; n < 20 && end < one.length && /\w/.test(one[end]); n++) end++;
  return [start, end];
}

/** Text with the search's matches marked, or else its difference from `other`. A long one is folded. */
function marked(className, whole, { pattern, other, fold = FOLD }) {
  let ranges = [];
  if (pattern) {
    for (const found of whole.matchAll(pattern)) {
      if (ranges.push([found.index, found.index + found[0].length]) >= 500) break;
    }
  }
  const differs = !ranges.length && other !== undefined && other !== whole;
  if (differs) ranges = [changedRange(whole, other)];
  const node = el("div", className);
  const draw = (from, to) => {
    node.replaceChildren(from ? "… " : "");
    let at = from;
    for (const [start, end] of ranges) {
      if (start >= to || end <= at) continue;
      node.append(whole.slice(at, start), el("mark", differs ? "differs" : "", whole.slice(start, Math.min(end, to))));
      at = Math.min(end, to);
    }
    node.append(whole.slice(at, to));
  };
  if (whole.length <= fold * 1.25) {
    draw(0, whole.length);
  } else {
    const from = ranges.length && ranges[0][0] > fold * 0.8 ? ranges[0][0] - 200 : 0;
    draw(from, from + fold);
    node.append(from + fold < whole.length ? " …" : "");
    node.append(opener(`Show all ${whole.length.toLocaleString("en")} characters`, () => draw(0, whole.length)));
  }
  return node;
}

/** Short JSON stays on its line, unless the other run's is long. */
function blockText(block, twin) {
  return Math.max(block.text.length, twin?.text.length ?? 0) > 72 ? indented(block.text) : block.text;
}

function blockView(block, twin, pattern) {
  const speaks = block.kind === "text" || block.kind === "thinking";
  const prose = speaks || block.kind === "stop" || block.kind === "gap";
  const options = { pattern, other: twin && blockText(twin, block) };
  const body = () => marked(prose ? "text" : "text code", blockText(block, twin), options);
  const role = STYLED.has(block.caption) ? block.caption : "";
  const node = el("div", `block ${block.kind} ${role}`, el("div", "caption", block.caption, block.name && el("b", "", block.name)));
  if (block.kind === "result" && block.brief) node.firstChild.append(el("span", "note", block.brief));
  if (!block.brief || block.kind === "result" || (pattern && block.text.search(pattern) >= 0)) {
    node.append(body());
  } else {
    const brief = marked("text brief", block.brief, { pattern });
    if (block.text) brief.append(" ", opener("Show all of it", () => brief.replaceWith(body())));
    node.append(brief);
  }
  return node;
}

/** Settings and arguments are rows of a table; all else is a card. `twins` are the other run's blocks. */
function blockViews(stored, twins, pattern) {
  const blocks = stored.map(toBlock);
  const others = twins?.map(toBlock);
  const nodes = [];
  blocks.forEach((block, at) => {
    const named = ["setting", "argument", "context"].includes(block.kind);
    const like = (each) => each.kind === block.kind && (!named || each.name === block.name);
    const twin = others?.filter(like)[blocks.slice(0, at).filter(like).length];
    if (block.kind === "history") return nodes.push(el("p", "note", `This request ${block.brief}`));
    if (!named) return nodes.push(blockView(block, twin, pattern));
    if (nodes.at(-1)?.tagName !== "DL") nodes.push(el("dl", block.kind));
    const hidden = (pattern && block.text.search(pattern) >= 0) || (twin?.brief === block.brief && twin.text !== block.text);
    const shown = (each) => (!hidden && each.brief) || blockText(each, each === block ? twin : block);
    const value = marked("text code", shown(block), { pattern, other: twin && shown(twin) });
    nodes.at(-1).append(el("dt", "", block.name || "body"), el("dd", "", value));
  });
  return nodes;
}

/** A heading and its blocks, or nothing if there are none. */
function section(title, stored, twins, pattern) {
  return stored.length ? [el("h3", "", title), el("div", "blocks", ...blockViews(stored, twins, pattern))] : [];
}

/** A heading and a line for each input, or nothing if there are none. */
function foundView(title, stored, pattern) {
  const lines = stored.map((block) => text(block[3])).join("\n");
  return lines ? [el("h3", "", title), marked("text code", lines, { pattern })] : [];
}

function conversationView(step, twin, pattern) {
  const model = step.kind === "model";
  const asked = el("div", "blocks", ...blockViews(step.asked, twin?.asked, pattern));
  const title = el("h3", "", model ? (step.base ? `Added since step ${step.base}` : "Request") : "Arguments");
  if (model && step.base) {
    const whole = (node) => {
      title.firstChild.textContent = "Request";
      asked.replaceChildren();
      for (const view of blockViews(wholeConversation(step), null, pattern)) asked.append(view);
      node.remove();
    };
    title.append(opener("Show the whole conversation", whole));
  }
  const target = !model && text(step.target);
  return [
    target && marked("text code target", target, { pattern, other: twin && text(twin.target) }),
    ...(step.asked.length || model ? [title, asked] : []),
    ...section("Context", step.context, twin?.context, pattern),
    el("h3", "", model ? "Answer" : "Result"),
    el("div", "blocks", ...blockViews(step.answer, twin?.answer, pattern)),
    ...foundView("Found before this step", step.found, pattern),
  ];
}

function rawView(head, body, other, pattern) {
  const options = { pattern, other: other && indented(other), fold: RAW_FOLD };
  return [
    head && marked("text code head", head, { pattern }),
    body ? marked("text code raw", indented(body), options) : el("p", "note", "No body."),
  ];
}

async function copy(code, node) {
  getSelection().selectAllChildren(code);
  try {
    await navigator.clipboard.writeText(code.textContent);
    node.textContent = "Copied";
  } catch {
    node.textContent = "Selected"; // the browser keeps its clipboard from this page
  }
}

function forkView(step) {
  const code = el("code", "", step.fork);
  const note = text(step.forkNote);
  return el(
    "div",
    "fork",
    el("h3", "", "Fork here"),
    el("div", "command", code, button("Copy", "copy", (node) => copy(code, node))),
    note && el("p", "note", note),
  );
}

const VIEWS = {
  Conversation: conversationView,
  Request: (step, twin, pattern) => rawView(text(step.target), requestText(step), twin && requestText(twin), pattern),
  Response: (step, twin, pattern) => rawView(text(step.head), text(step.result), undefined, pattern),
};

function factsView(facts, code) {
  return el("p", "facts", ...facts.map((fact) => el("span", "", fact)), code && el("code", "", code));
}

function stepView(step, twin, view, pattern, side) {
  if (!step) return el("article", "absent", el("p", "note", `${side} does not make this call.`));
  const facts = [step.took, step.tokens && `tokens ${step.tokens}`, step.streamed && "streamed", `at ${step.at}`];
  if (step.parent) facts.push(`inside step ${step.parent}`);
  const title = el("h2", "", side && el("span", "side", side), el("span", "number", String(step.number)), step.label);
  const about = factsView(facts.filter(Boolean), step.site);
  const body = el("div", "body", ...VIEWS[view](step, twin, pattern));
  return el("article", `${step.kind}${step.failed ? " failed" : ""}`, title, about, body, forkView(step));
}

function endView(run, twin, pattern, side) {
  const title = { ok: "The run succeeded", failed: "The run failed", unfinished: "The run is unfinished" };
  const facts = [
    ["trace", run.trace],
    ["command", run.command],
    ["forked from", run.forkedFrom],
    ...run.process.map((block) => [block[0], text(block[3])]),
  ].filter((fact) => fact[1]);
  return el(
    "article",
    "",
    el("h2", "", side && el("span", "side", side), title[run.state]),
    factsView(run.facts),
    el("div", "blocks", ...blockViews(run.ending, twin?.ending, pattern)),
    ...foundView("Found after the last step", run.found, pattern),
    ...section("Put out", run.outputs, twin?.outputs, pattern),
    el("h3", "", "Started with"),
    el("div", "blocks", ...blockViews(run.opening, twin?.opening, pattern)),
    el("dl", "", ...facts.flatMap(([name, value]) => [el("dt", "", name), el("dd", "text code", value)])),
  );
}
