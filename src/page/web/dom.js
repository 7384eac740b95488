// Users' text only ever becomes text nodes: nothing here parses markup.

function element(tag, properties = {}, ...children) {
  const [name, ...classes] = tag.split(".");
  const node = document.createElement(name);
  node.className = classes.join(" ").trim();
  Object.assign(node, properties);
  node.append(...children.flat(2).filter((child) => child || child === 0));
  return node;
}

// Text that loses its beginning where it does not fit, as the end of a module's path says most.
const ending = (text) => element("span.ending", { title: text }, element("bdi", { dir: "ltr" }, text));

function table(titles, rows) {
  const row = (tag, cells) => element("tr", {}, cells.map((cell) => element(tag, {}, cell)));
  return element("table", {}, row("th", titles), rows.map((cells) => row("td", cells)));
}

function card(id, title, tools, ...children) {
  const bar = element("div.bar", {}, element("h2", {}, title), tools);
  return element("section", { id }, bar, ...children);
}

function figure(number, digits = 4) {
  if (number === null || number === undefined) return "–";
  const size = Math.abs(number);
  if (size === 0 || (size >= 1e-3 && size < 1e6)) return String(Number(number.toPrecision(digits)));
  return number.toExponential(digits - 1).replace(/\.?0*e/, "e");
}

const counted = (count, noun) => `${count.toLocaleString("en")} ${noun}${count === 1 ? "" : "s"}`;
const smallest = (numbers) => numbers.reduce((a, b) => Math.min(a, b), Infinity);
const largest = (numbers) => numbers.reduce((a, b) => Math.max(a, b), -Infinity);
const anchorOf = (place) => `#step${place.step}-rank${place.rank}-call${place.call}`;

// In the order of CallStatus in step_view.h. Each has a shape of its own, for those who see no colour.
const [NONE, CLEAN, NOT_COMPARED, UNEXPLAINED, VICTIM, GUILTY] = [0, 1, 2, 3, 4, 5];
const STATUSES = [
  { word: "", sign: " ", style: "unknown", colour: "faint" },
  { word: "clean", sign: "✓", style: "clean", colour: "clean" },
  { word: "not compared", sign: "?", style: "unknown", colour: "faint" },
  { word: "off, with no known cause", sign: "◆", style: "victim", colour: "victim" },
  { word: "inherits an error", sign: "▲", style: "victim", colour: "victim" },
  { word: "guilty", sign: "✖", style: "guilty", colour: "guilty" },
];

function badge(callStatus) {
  const { style, sign, word } = STATUSES[callStatus];
  return element(`span.${style}`, {}, `${sign} ${word}`);
}
