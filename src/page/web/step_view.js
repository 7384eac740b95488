// Reads what step_view.cpp writes, and joins the calls of both runs into one tree of rows.

function readSide({ texts, frames, calls, values, figures }) {
  const stacks = [null];
  for (let at = 0; at < frames.length; at += 5) {
    const [caller, file, line, within, code] = frames.slice(at, at + 5);
    stacks.push({ caller: stacks[caller], file: texts[file], line, within: texts[within], code: texts[code] });
  }
  const tensors = [];
  for (let at = 0, id = 0, read = 0; at < values.length; at += 5) {
    id += values[at];
    const [nans, infs] = [values[at + 3], values[at + 4]];
    const tensor = { type: texts[values[at + 2]], nans, infs, viewOf: tensors[id - values[at + 1]] };
    if (nans >= 0) tensor.figures = figures.slice(read, (read += 4));
    tensors[id] = tensor;
  }
  const byId = [];
  let [at, id, value] = [0, 0, 0];
  const next = () => calls[at++];
  const slots = () =>
    Array.from({ length: next() }, () => {
      const [label, scalar] = [texts[next()], next()];
      return scalar ? { label, scalar: texts[scalar - 1] } : { label, tensor: tensors[(value += next())] };
    });
  while (at < calls.length) {
    id += next();
    const [parent, forward] = [byId[id - next()], byId[id - next()]];
    const [kind, phase, name, module] = [texts[next()], texts[next()], texts[next()], texts[next()]];
    const stack = stacks[next()];
    byId[id] = { id, parent, forward, kind, phase, name, module, stack, inputs: slots(), outputs: slots() };
  }
  const list = byId.filter(Boolean);
  linkFlow(list);
  return { byId, list };
}

// A module returns what an operator inside it made, so operators come first.
function linkFlow(calls) {
  const hasInside = new Set(calls.map((call) => call.parent));
  for (const isLeaf of [true, false]) {
    for (const call of calls) {
      call.isLeaf = !hasInside.has(call);
      if (call.isLeaf !== isLeaf) continue;
      for (const { tensor } of call.outputs) if (tensor) tensor.maker ??= call;
    }
  }
  for (const call of calls) {
    for (const { tensor } of call.isLeaf ? call.inputs : []) {
      if (tensor) (sourceOf(tensor).users ??= []).push(call);
    }
  }
}

function sourceOf(tensor) {
  while (!tensor.maker && tensor.viewOf) tensor = tensor.viewOf;
  return tensor;
}

const GROUPS = { parameter: "Weights and buffers", buffer: "Weights and buffers", gradient: "Gradients" };

function titleOf(call) {
  const path = [call.module, call.name].filter(Boolean).join(".");
  if (call.kind in GROUPS || call.kind === "update") return path;
  if (call.kind === "module") {
    const outer = call.parent?.kind === "module" && call.parent.module ? `${call.parent.module}.` : "";
    const own = call.module.startsWith(outer) ? call.module.slice(outer.length) : call.module;
    return own ? `${own} (${call.name})` : call.name;
  }
  return call.module && call.module !== call.parent?.module ? `${call.name} · ${call.module}` : call.name;
}

const describe = (call) => [call.name, call.module].filter(Boolean).join(" in ");

class StepView {
  constructor(raw, culprits) {
    Object.assign(this, { step: raw.step, rank: raw.rank, leftOut: raw.leftOut, pictures: raw.pictures });
    this.target = readSide(raw.target);
    this.golden = raw.golden && readSide(raw.golden);
    this.root = { children: [], depth: -1, isOpen: true };
    this.rows = [];
    let read = 0;
    this.target.list.forEach((call, i) => {
      const row = this.addRow({ call, callStatus: raw.statuses[i] }, call.parent?.row ?? this.groupOf(call));
      call.row = row;
      if (!this.golden) return;
      row.partner = raw.partners[2 * i] ? this.golden.byId[call.id + raw.partners[2 * i + 1]] : undefined;
      if (row.partner) row.partner.row ??= row;
      if (raw.errors[read] === -1) read += 1;
      else [row.error, row.errorIn, row.limit] = raw.errors.slice(read, (read += 3));
    });
    this.addGoldenRows();
    this.blame(raw.blamed ?? [], culprits);
  }

  addRow(row, parent) {
    const added = { ...row, parent, depth: parent.depth + 1, children: [], order: row.order ?? row.call.id };
    parent.children.push(added);
    this.rows.push(added);
    return added;
  }

  groupOf(call) {
    const [title, last] = [GROUPS[call.kind], this.root.children.at(-1)];
    if (!title) return this.root;
    return last?.title === title ? last : this.addRow({ title, callStatus: NONE, order: call.id }, this.root);
  }

  // What only the golden run does stands after the last call that both do.
  addGoldenRows() {
    const changed = new Set();
    let order = 0;
    for (const partner of this.golden?.list ?? []) {
      if (partner.row) order = partner.row.order;
      else {
        const callStatus = partner.outputs.length ? NOT_COMPARED : NONE;
        partner.row = this.addRow({ partner, callStatus, order: order + 0.5 }, partner.parent?.row ?? this.root);
        changed.add(partner.row.parent);
      }
    }
    for (const parent of changed) parent.children.sort((a, b) => a.order - b.order);
  }

  // A rank may accuse a call for what another rank did to it. The verdict has the last word.
  blame(blamed, culprits) {
    for (const [id, cause, reason] of blamed) {
      const row = this.target.byId[id]?.row;
      const stands = culprits.some((one) => one.cause === cause && one.module === row?.call.module);
      const repeats = culprits.some((one) => one.cause === cause && one.repeats > 0);
      if (row) Object.assign(row, stands || repeats ? { reason } : { callStatus: VICTIM });
    }
    for (const culprit of culprits) {
      if (culprit.step !== this.step || culprit.rank !== this.rank) continue;
      const inModule = (call) => call.module === culprit.module && call.kind === "module";
      const call = this.target.byId[culprit.call] ?? this.target.list.find(inModule);
      if (!call) continue;
      Object.assign(call.row, { callStatus: GUILTY, reason: culprit.reason });
      this.culprit ??= call.row;
      culprit.call = call.id;
    }
    for (const row of this.rows.toReversed()) {
      row.worst = Math.max(row.worst ?? NONE, row.callStatus);
      row.parent.worst = Math.max(row.parent.worst ?? NONE, row.worst);
    }
  }

  anchorOf(call) {
    return anchorOf({ step: this.step, rank: this.rank, call: call.id });
  }
}
