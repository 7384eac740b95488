// One call: its arguments and results in both runs, its neighbours and its stack.

function describeSlot(slot) {
  if (!slot?.tensor) return slot ? slot.scalar : "–";
  const { type, figures, nans, infs } = slot.tensor;
  const [min, max, mean, norm] = (figures ?? []).map((number) => figure(number, 5));
  const broken = [nans > 0 && `${nans} NaN`, infs > 0 && `${infs} Inf`].filter(Boolean).join(", ");
  return [
    element("div", {}, type),
    element("pre.faint", {}, !figures ? "not read" : broken && norm === "0" ? "" : `${min} to ${max}\nmean ${mean}\nnorm ${norm}`),
    broken && element("div.guilty", {}, broken),
  ];
}

function slotTable(title, side, { call, partner }, hasGolden) {
  const MOST_SLOTS = 60;
  const labels = [...new Set([call, partner].flatMap((one) => one?.[side].map((slot) => slot.label) ?? []))];
  const row = (label) => {
    const [ours, theirs] = [call, partner].map((one) => one?.[side].find((slot) => slot.label === label));
    const differs = ours && theirs && ours.scalar !== theirs.scalar;
    const cells = [differs ? `≠ ${label}` : label, describeSlot(ours), ...(hasGolden ? [describeSlot(theirs)] : [])];
    return differs ? cells.map((cell) => element("b.guilty", {}, cell)) : cells;
  };
  const rows = labels.slice(0, MOST_SLOTS).map(row);
  if (labels.length > MOST_SLOTS) rows.push([`and ${labels.length - MOST_SLOTS} more`]);
  return rows.length > 0 && [element("h3", {}, title), table(hasGolden ? ["", "Target", "Golden"] : ["", ""], rows)];
}

function neighbours(title, calls, stepView) {
  const link = (call) =>
    element("div.mono", {}, element(`span.${STATUSES[call.row.callStatus].style}`, {}, `${STATUSES[call.row.callStatus].sign} `),
      element("a", { href: stepView.anchorOf(call) }, describe(call)));
  const shown = [...new Set(calls)].filter(Boolean).slice(0, 20);
  return shown.length > 0 && [element("h3", {}, title), shown.map(link)];
}

function stackOf(call) {
  const frames = [];
  for (let frame = call.stack; frame; frame = frame.caller) {
    const place = `${frame.file.split("/").slice(-2).join("/")}:${frame.line} in ${frame.within}`;
    frames.push(element("pre.faint", { title: frame.file }, place), element("pre", {}, `  ${frame.code}`));
  }
  return frames.length > 0 && [element("h3", {}, "Stack, from the inside out"), frames];
}

function details(row, stepView) {
  const call = row.call ?? row.partner;
  if (!call) return [element("h2", {}, row.title), element("p.faint", {}, counted(row.children.length, "tensor"))];
  const tensors = (side) => (row.call?.[side] ?? []).map((slot) => slot.tensor).filter(Boolean).map(sourceOf);
  const makers = tensors("inputs").map((tensor) => tensor.maker);
  const users = tensors("outputs").flatMap((tensor) => tensor.users ?? []).filter((user) => user.id > call.id);
  const limit = row.limit > 0 ? `; its inputs and rounding explain up to ${figure(row.limit, 2)}` : "";
  const error = row.error === null ? "NaN or Inf in other places" : figure(row.error, 2);
  const picture = row.call && stepView.pictures[call.id];
  return [
    element("div.bar", {}, element("h2.mono", {}, describe(call)), badge(row.callStatus),
      row.call && element("a", { href: stepView.anchorOf(call), title: "A link to this call" }, `#${call.id}`)),
    element("p.faint", {}, `${call.kind}, ${call.phase}${row.call ? "" : ", only in the golden run"}`),
    row.reason && element("p", {}, element("b", {}, row.reason)),
    row.error !== undefined && element("p", {}, `Relative error in: ${figure(row.errorIn, 2)}, out: ${error}${limit}.`),
    picture && pictures(picture, Boolean(stepView.golden)),
    slotTable("Arguments", "inputs", row, Boolean(stepView.golden)),
    slotTable("Results", "outputs", row, Boolean(stepView.golden)),
    row.call && neighbours("It is the backward of", [call.forward ?? call.parent?.forward], stepView),
    neighbours("Fed by", makers, stepView),
    neighbours("Feeds", users, stepView),
    stackOf(call),
  ];
}
