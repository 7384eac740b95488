// Views over many steps. Their points are [step, lowest, highest, has NaN or Inf].

function grid({ grid: ranks, gridTitle, result }, page) {
  const steps = [...new Set(ranks.flatMap(([, points]) => points.map(([step]) => step)))].sort((a, b) => a - b);
  if (steps.length * ranks.length < 2) return null;
  const sizes = ranks.flatMap(([, points]) => points.map((point) => point[2])).filter((size) => size > 0);
  const [low, high] = [Math.log(smallest(sizes)), Math.log(largest(sizes))];
  const findings = result.alerts ?? result.culprits ?? (result.culprit ? [result.culprit] : []);
  const marked = new Set(findings.map(({ step, rank }) => `${steps.findLast((first) => first <= step)} ${rank}`));
  const down = Math.max(Math.min(24, 400 / ranks.length), 1);
  const canvas = chart(ranks.length * down + 18, "Steps by ranks", (context, width, height, palette) => {
    const across = Math.min((width - LEFT) / steps.length, 90);
    const gap = (size) => (size > 6 ? 1 : 0);
    ranks.forEach(([rank, points], line) => {
      if (line % Math.ceil(14 / down) === 0) write(context, `rank ${rank}`, LEFT - 6, line * down + 8, palette.faint, "right");
      for (const [step, , size, isBroken] of points) {
        const [x, y] = [LEFT + steps.indexOf(step) * across, line * down];
        const share = size > 0 ? (Math.log(size) - low) / Math.max(high - low, Math.LN10) : 0;
        shade(context, isBroken ? 0.35 : share * 0.8, isBroken ? palette.victim : palette.accent, x, y, across - gap(across), down - gap(down));
        if (marked.has(`${step} ${rank}`)) write(context, "✖", x + across / 2, y + down / 2, palette.guilty, "center");
        else if (isBroken && across > 10) write(context, "!", x + across / 2, y + down / 2, palette.victim, "center");
      }
    });
    steps.forEach((step, i) => {
      if (i % Math.ceil(70 / across) === 0) write(context, `step ${step}`, LEFT + i * across, height - 7, palette.faint);
    });
    return (x, y) => {
      const [rank, points] = ranks[Math.floor(y / down)] ?? [0, []];
      const point = points.find(([step]) => step === steps[Math.floor((x - LEFT) / across)]);
      const place = point && { step: point[0], rank, call: 0 };
      const text = point && `step ${point[0]}, rank ${rank}: ${point[3] ? "NaN or Inf" : figure(point[2], 3)}`;
      return point && { text, go: page.has(place) && (() => page.go(anchorOf(place))) };
    };
  });
  const scale = !(high - low > 0.05) ? `${gridTitle}.` : `${gridTitle}: from ${figure(Math.exp(low), 2)} (faint) to ${figure(Math.exp(high), 2)} (strong).`;
  return card("grid", "Steps by ranks", element("span.faint", {}, scale, " ✖ a finding, ! NaN or Inf"), canvas);
}

// A round distance that gives about eight ticks.
function tickOf(range) {
  const power = 10 ** Math.floor(Math.log10(Math.max(range / 8, 1)));
  return [1, 2, 5, 10].map((factor) => factor * power).find((tick) => tick * 8 >= range);
}

// `state()` gives the lines to draw behind, the one in front, and its alerts.
function curveChart(label, state) {
  return chart(240, label, (context, width, height, palette) => {
    const { behind, front, alerts } = state();
    const all = [front, ...behind];
    const sizeOf = (point, which) => (point[3] ? Infinity : point[which]);
    const [first, last] = [smallest(all.map((one) => one[0][0])), largest(all.map((one) => one.at(-1)[0]))];
    const xOf = (step) => LEFT + 4 + ((step - first) * (width - LEFT - 12)) / Math.max(last - first, 1);
    const yOf = logAxis(all.flatMap((points) => points.flatMap((point) => [sizeOf(point, 1), sizeOf(point, 2)])), 22, height - 24);
    yOf.draw(context, width, palette);
    const trace = (points, strokeStyle, lineWidth, globalAlpha) => {
      context.beginPath();
      for (const point of points) for (const which of [1, 2]) context.lineTo(xOf(point[0]), yOf(sizeOf(point, which)));
      Object.assign(context, { strokeStyle, lineWidth, globalAlpha, lineCap: "round", lineJoin: "round" }).stroke();
    };
    for (const points of behind) trace(points, palette.faint, 1, 0.18);
    trace(front, palette.accent, 2, 1);
    for (const [step, text] of alerts) {
      const x = xOf(step);
      fill(context, palette.guilty, x - 0.5, 14, 1.5, height - 38);
      write(context, `✖ ${text}`, x, 7, palette.guilty, x > width / 2 ? "right" : "left");
    }
    for (let step = first; step <= last; step += tickOf(last - first)) {
      write(context, `step ${step}`, Math.min(xOf(step), width - 30), height - 8, palette.faint, "center");
    }
    return (x) => {
      const point = front.findLast(([step]) => xOf(step) <= x + 4) ?? front[0];
      return { text: `step ${point[0]}: ${point[3] ? "NaN or Inf" : figure(point[2], 3)}` };
    };
  });
}

function curves({ curves: all, lacksCurves, result }) {
  if (all.length === 0) return null;
  const [quantity, name] = ["Quantity", "Tensor"].map((ariaLabel) => element("select", { id: ariaLabel.toLowerCase(), ariaLabel }));
  const title = (word) => (word === "update" ? "update to weight ratio" : `${word.replaceAll("_", " ")} norm`);
  quantity.append(...[...new Set(all.map(([word]) => word))].map((value) => element("option", { value }, title(value))));
  const family = () => all.filter(([word]) => word === quantity.value);
  const canvas = curveChart("The chosen tensor over the steps", () => ({
    behind: family().slice(0, 300).map((curve) => curve[2]),
    front: family()[name.selectedIndex][2],
    alerts: result.alerts.filter((one) => one.name === name.value && one.quantity === quantity.value).map((one) => [one.step, one.kind]),
  }));
  const show = (alert) => {
    if (all.some(([word]) => word === alert.quantity)) quantity.value = alert.quantity;
    name.replaceChildren(...family().map(([, value]) => element("option", { value }, value)));
    name.selectedIndex = Math.max(family().findIndex(([, value]) => value === alert.name), 0);
    canvas.redraw();
  };
  quantity.onchange = () => show({ name: name.value });
  name.onchange = canvas.redraw;
  show(result.alerts[0] ?? { quantity: "gradient" });
  const row = (one) => [one.step, one.rank, one.kind, element("a", { href: "#curves", onclick: () => show(one) }, one.name), one.reason];
  const alerts = element("div.scroll", {}, table(["Step", "Rank", "Alert", "Tensor", "Why"], result.alerts.map(row)));
  const note = `Grey: the other tensors. Where ranks or steps share a point, it spans their range.${lacksCurves ? " Tensors past the first 3,000 are left out." : ""}`;
  return [
    card("curves", "Over the steps", [quantity, name], canvas, element("p.faint", {}, note)),
    result.alerts.length > 0 && card("alerts", `${counted(result.alerts.length, "alert")}, the earliest first`, [], alerts),
  ];
}

function course({ result }) {
  if (!result.course?.length) return null;
  const front = result.course.map(({ step, error }) => [step, error ?? 0, error ?? 0, error === null]);
  const alerts = result.culprit ? [[result.culprit.step, nameOf(result.culprit)]] : [];
  const title = "Relative distance of all gradients together";
  const rows = result.culprits.map((one) => [one.parameter, one.op, figure(one.error_out, 2), figure(one.error_limit, 2)]);
  const parted = rows.length > 0 && element("div.scroll", {}, table(["What differs first", "", "Relative distance", "Limit"], rows));
  return card("course", title, [], curveChart(title, () => ({ behind: [], front, alerts })), parted);
}

function parameters({ result }) {
  const MOST_ROWS = 3000;
  if (!result.parameters?.length) return null;
  const search = element("input", { type: "search", placeholder: "Search", ariaLabel: "Search" });
  const body = element("div.scroll");
  const sorted = result.parameters.toSorted((a, b) => (b.relative ?? 1e300) - (a.relative ?? 1e300));
  const row = (one) => [one.target ?? "–", one.golden ?? "–", `[${one.shape.join(", ")}]${one.transposed ? " transposed" : ""}`,
    figure(one.distance), figure(one.relative, 2), figure(one.cosine, 7)];
  search.oninput = () => {
    const found = sorted.filter((one) => `${one.target} ${one.golden}`.includes(search.value));
    const rest = found.length > MOST_ROWS ? `Search to see the other ${found.length - MOST_ROWS}.` : "";
    body.replaceChildren(table(["Target", "Golden", "Shape", "Distance", "Relative", "Cosine"], found.slice(0, MOST_ROWS).map(row)), rest);
  };
  search.oninput();
  return card("parameters", "Tensors, the furthest apart first", search, body);
}
