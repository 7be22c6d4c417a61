"use strict";
// The data that page.py wrote, in which each text and message is held once.

const DATA = JSON.parse(document.getElementById("data").textContent);

for (const run of DATA.runs) {
  run.byNumber = new Map(run.steps.map((step) => [step.number, step]));
  for (const step of run.steps) step.run = run;
}

/** A text is a string, or the start of an earlier text and what follows. */
function text(index) {
  const pieces = [];
  let wanted = Infinity;
  let entry = DATA.texts[index];
  while (typeof entry !== "string") {
    const [earlier, length, rest] = entry;
    if (wanted > length) pieces.push(rest.slice(0, wanted - length));
    wanted = Math.min(wanted, length);
    entry = DATA.texts[earlier];
  }
  return entry.slice(0, wanted) + pieces.reverse().join("");
}

function toBlock([caption, kind, name, full, brief]) {
  return { caption, kind, name, text: text(full), brief: text(brief) };
}

/** The items of one array of a request. A pair stands for a range of the same array in the base step. */
function itemsOf(step, name) {
  const chain = [];
  for (let at = step; at; at = at.run.byNumber.get(at.base)) {
    const runs = at.fields.find((field) => field[0] === name)[1];
    chain.push(runs);
    if (!runs.some(Array.isArray)) break;
  }
  let items = [];
  for (const runs of chain.reverse()) {
    const before = items;
    items = [];
    for (const run of runs) {
      if (Array.isArray(run)) items = items.concat(before.slice(...run));
      else items.push(run);
    }
  }
  return items;
}

function requestText(step) {
  const json = (item) => text(DATA.items[item][0]);
  if (!step.fields.length) return "";
  if (step.fields.length === 1 && step.fields[0][0] === "" && !Array.isArray(step.fields[0][1])) return json(step.fields[0][1]);
  const fields = step.fields.map(([name, value]) => {
    const shown = Array.isArray(value) ? `[${itemsOf(step, name).map(json).join(", ")}]` : json(value);
    return `${JSON.stringify(name)}: ${shown}`;
  });
  return `{${fields.join(", ")}}`;
}

/** All that a model's request says, resent history included. */
function wholeConversation(step) {
  const fields = new Map(step.fields);
  return DATA.speakers
    .filter((name) => fields.has(name))
    .flatMap((name) => (Array.isArray(fields.get(name)) ? itemsOf(step, name) : [fields.get(name)]))
    .flatMap((item) => DATA.items[item][1]);
}

/** The texts in which a search looks: what the step added and what came back, not resent history. */
function textsOf(step) {
  const blocks = [...step.asked, ...step.context, ...step.answer, ...step.found];
  return [step.target, ...blocks.map((block) => block[3])];
}

/** Indents JSON as text. Parsing it would round long numbers, such as ids. */
function indented(json) {
  if (!/^[[{]/.test(json) || !/[\]}]$/.test(json) || json.includes("\n")) return json;
  try {
    JSON.parse(json);
  } catch {
    return json;
  }
  let depth = 0;
  let out = "";
  const newline = () => "\n" + "  ".repeat(Math.min(depth, 40));
  for (let at = 0; at < json.length; at++) {
    const sign = json[at];
    if (sign === '"') {
      const start = at++;
      while (json[at] !== '"') at += json[at] === "\\" ? 2 : 1;
      out += json.slice(start, at + 1);
    } else if (sign === "{" || sign === "[") {
      if ("}]".includes(json[at + 1])) out += sign + json[++at];
      else out += (depth++, sign + newline());
    } else if (sign === "}" || sign === "]") out += (depth--, newline() + sign);
    else if (sign === ",") out += sign + newline();
    else if (sign === ":") out += ": ";
    else if (sign !== " ") out += sign;
  }
  return out;
}
