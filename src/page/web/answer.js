// The top of the page: the verdict, the culprit and why.

const GOOD = ["identical", "equivalent", "clean", "passed", "healthy", "steady"];
const UNSURE = ["incomparable", "inconclusive"];

function header({ result }) {
  const style = GOOD.includes(result.verdict) ? "clean" : UNSURE.includes(result.verdict) ? "victim" : "guilty";
  const switchTheme = () => {
    const root = document.documentElement;
    const isDark = root.dataset.theme ? root.dataset.theme === "dark" : matchMedia(DARK).matches;
    root.dataset.theme = isDark ? "light" : "dark";
    redrawCharts();
  };
  return element(
    "header.bar",
    {},
    result.verdict && element(`span.verdict.${style}`, { id: "verdict" }, result.verdict.toUpperCase()),
    result.followed && element("span.verdict.unknown", { id: "followed" }, "FOLLOWED"),
    element("h1", {}, result.summary ?? result.run),
    element("span.faint.mono", {}, result.golden ? `${result.target} against ${result.golden}` : result.summary && result.run),
    element("button", { id: "theme", onclick: switchTheme, ariaLabel: "Light or dark" }, "◐"),
  );
}

function sourceLines(culprit, lines) {
  if (!culprit.source) return null;
  const here = Number(culprit.source.split(":").at(-1));
  const shown = lines ?? [[here, culprit.code ?? ""]];
  const indent = smallest(shown.filter(([, text]) => text.trim()).map(([, text]) => text.search(/\S/)));
  const line = ([number, text]) =>
    element(number === here ? "pre.here" : "pre", {}, `${String(number).padStart(4)}  ${text.slice(indent)}`);
  return [element("code", { title: culprit.file }, culprit.source), element("div.source", {}, shown.map(line))];
}

const sentence = (text) => element("p.faint", {}, text.split("`").map((part, i) => (i % 2 ? element("code", {}, part) : part)));

function settingsTable(differences) {
  const row = (one) => [`${one.section} ${one.key}`, one.target ?? "not set", one.golden ?? "not set"];
  return table(["Setting", "Target", "Golden"], differences.map(row));
}

function placeLink(place, text, page) {
  return page.has(place) ? element("a", { href: anchorOf(place), onclick: page.reveal }, text) : text;
}

const nameOf = (place) => place.parameter ?? (place.module || place.op);
const whenOf = (place) => `${place.phase}, step ${place.step}, rank ${place.rank}`;

function culpritFacts(culprit, hasMoment, page) {
  const errors = [
    [culprit.error_in, "going in"],
    [culprit.error_out, culprit.error_in === null ? "" : "coming out"],
  ].filter(([error]) => error !== null);
  const reach = [
    errors.length > 0 && `Relative error: ${errors.map(([error, where]) => `${figure(error, 2)} ${where}`.trim()).join(", ")}`,
    culprit.error_limit !== null && `Rounding explains up to ${figure(culprit.error_limit, 2)}`,
    culprit.victims > 0 && `It passes on to ${counted(culprit.victims, "later call")}`,
    culprit.repeats > 0 && `The same shows in ${counted(culprit.repeats, "more call")}`,
  ];
  const show = () => page.go(anchorOf(culprit));
  return [
    element("div.name.guilty", { id: "culprit" }, nameOf(culprit)),
    element("div", {}, element("code", {}, culprit.op), hasMoment && element("span.faint", {}, ` · ${whenOf(culprit)}`)),
    culprit.token && element("div.faint", {}, `First at sequence ${culprit.token.sequence}, position ${culprit.token.position}`),
    element("p.why", {}, culprit.reason),
    element("p.faint", {}, reach.filter(Boolean).map((sentence) => `${sentence}. `)),
    page.has(culprit) && element("button.primary", { id: "go", onclick: show }, "Show the call"),
  ];
}

const COUNTS = {
  compared: "calls compared",
  at_boundary: "calls checked through later results",
  not_compared: "calls of the target not compared",
  golden_not_compared: "calls of the golden run not compared",
  tensors_identical: "tensors with equal bits",
  tensors_exact: "tensors compared element by element",
};

function answer(data, page) {
  const { culprit, culprits = [], configuration = [], notes = [], advice = [], coverage = {} } = data.result;
  const telling = configuration.filter((one) => one.may_explain);
  const others = configuration.filter((one) => !one.may_explain);
  const more = (title, ...content) => element("details", {}, element("summary", {}, title), ...content);
  const counts = Object.entries(coverage).map(([key, count]) => `${COUNTS[key] ?? key.replaceAll("_", " ")}: ${count.toLocaleString("en")}`);
  const otherRow = (one) => [placeLink(one, nameOf(one), page), one.op, one.source ?? "", one.reason];
  const skipped = Object.entries(data.result.skipped ?? {});
  const left = [
    culprit && culpritFacts(culprit, !data.result.parameters?.length, page),
    data.result.followed?.substituted.map((one) => element("p", {}, "Replaced: ", element("code", {}, nameOf(one)), `. ${one.reason}`)),
    data.command === "show" && element("pre", {}, data.text),
    advice.filter((line) => !line.startsWith("See the call")).map(sentence),
    culprits.length > 1 &&
      more(counted(culprits.length - 1, "other culprit"), table(["Where", "What", "Source", "Why"], culprits.slice(1).map(otherRow))),
  ];
  const right = [
    culprit && sourceLines(culprit, data.lines),
    telling.length > 0 && [element("h3", {}, "Settings that differ"), settingsTable(telling)],
    others.length > 0 && more(`${counted(others.length, "setting")} that would not explain it`, settingsTable(others)),
    data.command !== "show" && notes.map(sentence),
    skipped.length > 0 && more("Skipped calls", table(["Why", "Calls"], skipped)),
    counts.length > 0 && more("What was covered", element("p.faint", {}, counts.join(" · "))),
  ];
  const halves = [left, right].map((half) => element("div", {}, ...half)).filter((half) => half.hasChildNodes());
  return halves.length > 0 && element(culprit ? "section.answer.found" : "section.answer", { id: "answer" }, halves);
}

function chain({ result }, page) {
  const link = (one) =>
    element(
      "li",
      {},
      one.passed_before > 0 && element("div.faint", {}, `… passed on by ${counted(one.passed_before, "call")}`),
      element("code", {}, placeLink(one, [one.op, one.module].filter(Boolean).join(" in "), page)),
      element("span.faint", {}, ["", one.source, whenOf(one)].filter((part) => part !== null).join(" · ")),
      element("div", {}, one.event),
      one.operands.map((operand) => element("pre.faint", {}, operand)),
    );
  return result.chain?.length > 0 && card("chain", "From the first NaN or Inf to the result that it spoils", [], element("ol.chain", {}, result.chain.map(link)));
}
