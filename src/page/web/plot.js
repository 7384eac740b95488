// Each call's error, or in a single run its largest magnitude, in the order of execution.

function peakOf(call) {
  const tensors = call.outputs.map((slot) => slot.tensor).filter((tensor) => tensor?.figures);
  const peak = ({ nans, infs, figures }) => (nans + infs > 0 && call.row.callStatus >= VICTIM ? Infinity : Math.max(-figures[0], figures[1]));
  return tensors.length ? largest(tensors.map(peak)) : undefined;
}

function pointsOf(stepView) {
  const points = [];
  for (const call of stepView.target.list) {
    const { row } = call;
    const value = stepView.golden ? (row.error === null ? Infinity : row.error) : peakOf(call);
    const computes = row.callStatus === GUILTY || (!(call.kind in GROUPS) && (call.isLeaf || call.kind === "region"));
    if (computes && (value !== undefined || row.callStatus === GUILTY)) points.push({ row, value: value ?? 0 });
  }
  return points;
}

// A victim's limit follows its inputs up, so the band goes by the other calls and holds in between.
function drawBand(context, points, xOf, yOf, bottom, colour) {
  const reach = Math.ceil(points.length / 60);
  let [height, isPastCulprit] = [bottom, false];
  for (let first = 0; first < points.length; first += reach) {
    const part = points.slice(first, first + reach).filter(({ row }) => row.callStatus !== VICTIM && row.limit > 0);
    const limits = part.map(({ row }) => row.limit).sort((a, b) => a - b);
    const culprit = part.find(({ row }) => row.callStatus === GUILTY);
    const needed = largest(part.filter(({ row }) => row.callStatus === CLEAN).map(({ value }) => value));
    const own = part.length ? yOf(culprit?.row.limit ?? Math.max(limits[limits.length >> 1], needed)) : height;
    height = isPastCulprit ? Math.min(height, own) : own;
    isPastCulprit ||= points.slice(first, first + reach).some(({ row }) => row.callStatus >= VICTIM);
    const [left, right] = [xOf(first - 0.5), xOf(Math.min(first + reach, points.length) - 0.5)];
    fill(context, colour, Math.floor(left), height, Math.ceil(right) - Math.floor(left), bottom - height);
  }
}

function drawPhases(context, points, xOf, bottom, { line, faint }) {
  let [phase, free] = ["", 0];
  points.forEach(({ row }, i) => {
    if (row.call.phase === phase || xOf(i) < free) return;
    [phase, free] = [row.call.phase, xOf(i) + 70];
    fill(context, line, Math.round(xOf(i - 0.5)), 4, 1, bottom + 16);
    write(context, `${phase} →`, xOf(i - 0.5) + 5, bottom + 14, faint);
  });
}

function drawCulprit(context, x, y, width, text, { guilty, card }) {
  fill(context, guilty, x - 0.5, 10, 1, y - 10);
  context.beginPath();
  context.arc(x, y, 6, 0, 7);
  Object.assign(context, { fillStyle: guilty, strokeStyle: card, lineWidth: 2, font: "bold 12px system-ui, sans-serif" });
  context.fill();
  context.stroke();
  if (text) write(context, `✖ ${text}`, x + (x > width / 2 ? -5 : 5), 9, guilty, x > width / 2 ? "right" : "left");
}

function plot(stepView, page) {
  const points = pointsOf(stepView);
  const title = stepView.golden ? "Relative error of each call" : "Largest magnitude of each call's result";
  const canvas = chart(230, `${title}, in the order of execution`, (context, width, height, palette) => {
    const bottom = height - 26;
    const limits = points.filter(({ row }) => row.callStatus === GUILTY && row.limit > 0).map(({ row }) => row.limit);
    const yOf = logAxis([...points.map(({ value }) => value), ...limits], 26, bottom);
    const xOf = (i) => LEFT + ((i + 0.5) * (width - LEFT - 8)) / points.length;
    if (stepView.golden) drawBand(context, points, xOf, yOf, bottom, palette.band);
    yOf.draw(context, width, palette);
    drawPhases(context, points, xOf, bottom, palette);
    const size = points.length > 5000 ? 1.5 : points.length > 300 ? 3 : 5;
    points.forEach(({ row, value }, i) => {
      const [x, y, colour] = [xOf(i), yOf(value), palette[STATUSES[row.callStatus].colour]];
      if (row.callStatus === VICTIM && size > 2) write(context, "▴", x, y, colour, "center");
      else fill(context, colour, x - size / 2, y - size / 2, size, size);
    });
    points.forEach(({ row, value }, i) => {
      const text = row === stepView.culprit && describe(row.call);
      if (row.callStatus === GUILTY) drawCulprit(context, xOf(i), yOf(value), width, text, palette);
    });
    return (x, y) => {
      const away = ({ row, value }, i) => Math.hypot(xOf(i) - x, yOf(value) - y) - (row.callStatus === GUILTY ? 8 : 0);
      const distances = points.map(away);
      const { row, value } = points[distances.indexOf(smallest(distances))];
      const text = `${describe(row.call)}\n${value === Infinity ? "NaN or Inf" : figure(value, 2)} ${STATUSES[row.callStatus].word}`;
      return { text, go: () => page.go(stepView.anchorOf(row.call)) };
    };
  });
  const band = stepView.golden && element("span.faint", {}, element("span", { style: "color: var(--band)" }, "██"), " rounding explains");
  const legend = [CLEAN, UNEXPLAINED, VICTIM, GUILTY].filter((callStatus) => points.some(({ row }) => row.callStatus === callStatus));
  return points.length > 0 && card("plot", title, [band, legend.map(badge)], canvas);
}
