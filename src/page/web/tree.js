// The calls of both runs side by side. Only the rows in view exist as elements.

const ROW_HEIGHT = 24;

class Tree {
  constructor(stepView, onSelect) {
    Object.assign(this, { stepView, onSelect, wanted: new Set(), shown: [] });
    this.content = element("div");
    this.view = element("div", { id: "tree", role: "tree", tabIndex: 0, ariaLabel: "Calls" }, this.content);
    this.view.onscroll = () => this.draw();
    this.view.onkeydown = (event) => this.press(event);
    new ResizeObserver(() => this.draw()).observe(this.view);
    this.search = element("input", { id: "search", type: "search", placeholder: "Search  ( / )", ariaLabel: "Search" });
    this.search.oninput = () => this.refresh(0);
    this.search.onkeydown = (event) => {
      if (event.key !== "Enter" && event.key !== "ArrowDown") return;
      this.choose(this.shown[0]);
      this.view.focus();
    };
    this.phase = element("select", { id: "phase", ariaLabel: "Phase", onchange: () => this.refresh(0) },
      ["", "forward", "backward", "optimizer"].map((value) => element("option", { value }, value || "all phases")));
    this.status = element("div.faint", { id: "status" });
    const filters = [GUILTY, VICTIM, UNEXPLAINED, CLEAN, NOT_COMPARED].map((callStatus) => this.filter(callStatus));
    const titles = stepView.golden ? ["Target", "Golden", "Error"] : ["Call", "Result"];
    const heading = element("div.row.heading", {}, titles.map((title) => element("span", {}, title)));
    this.node = element("section", {}, element("div.bar", {}, this.search, this.phase, filters), heading, this.view, this.status);
    this.node.style.setProperty("--columns", stepView.golden ? "minmax(0, 3fr) minmax(0, 2fr) 70px" : "minmax(0, 3fr) minmax(0, 2fr)");
    this.refresh();
  }

  filter(callStatus) {
    const count = this.stepView.rows.filter((row) => row.callStatus === callStatus).length;
    const button = element("button", { ariaPressed: "false" }, badge(callStatus), ` ${count.toLocaleString("en")}`);
    button.onclick = () => {
      if (!this.wanted.delete(callStatus)) this.wanted.add(callStatus);
      button.ariaPressed = String(this.wanted.has(callStatus));
      this.refresh(0);
    };
    return count > 0 && button;
  }

  get isFiltered() {
    return Boolean(this.search.value.trim() || this.wanted.size || this.phase.value);
  }

  matches(row, words) {
    const call = row.call ?? row.partner;
    if (!call || (this.wanted.size && !this.wanted.has(row.callStatus))) return false;
    if (this.phase.value && call.phase !== this.phase.value) return false;
    const source = call.stack ? `${call.stack.file.split("/").at(-1)}:${call.stack.line}` : "";
    row.text ??= `${call.module}.${call.name} ${source}`.toLowerCase();
    return words.every((word) => row.text.includes(word));
  }

  refresh(top) {
    const words = this.search.value.toLowerCase().split(/\s+/);
    this.shown = this.isFiltered ? this.stepView.rows.filter((row) => this.matches(row, words)) : [];
    for (const pending = this.isFiltered ? [] : [this.stepView.root]; pending.length; ) {
      const row = pending.pop();
      if (row.parent) this.shown.push(row);
      for (let i = row.isOpen ? row.children.length : 0; i-- > 0; ) pending.push(row.children[i]);
    }
    const { leftOut } = this.stepView;
    this.status.textContent = [
      this.isFiltered ? `${counted(this.shown.length, "call")} found.` : "Arrow keys move and fold; n goes to the next culprit.",
      leftOut > 0 ? `${counted(leftOut, "call")} far from the suspects are left out of this page.` : "",
    ].join(" ");
    this.content.style.height = `${this.shown.length * ROW_HEIGHT}px`;
    if (top !== undefined) this.view.scrollTop = top;
    this.draw();
  }

  draw() {
    const first = Math.max(Math.floor(this.view.scrollTop / ROW_HEIGHT) - 5, 0);
    const rows = this.shown.slice(first, first + Math.ceil(this.view.clientHeight / ROW_HEIGHT) + 10);
    this.content.replaceChildren(...rows.map((row, i) => this.drawRow(row, first + i)));
  }

  drawRow(row, place) {
    const isFlat = this.isFiltered;
    const name = (call) => (call ? (isFlat ? describe(call) : titleOf(call)) : (row.title ?? "–"));
    const indent = isFlat ? "" : "  ".repeat(Math.min(row.depth, 16));
    const folds = !isFlat && row.children.length > 0;
    const fold = element("span.fold", {}, folds ? (row.isOpen ? "▾" : "▸") : "");
    const { style, sign, word } = STATUSES[row.worst];
    const mark = element(`span.${style}`, { title: word }, `${sign} `);
    const error = row.error === undefined ? "" : row.error === null ? "NaN, Inf" : figure(row.error, 2);
    const last = this.stepView.golden ? error : (row.call?.outputs.find((slot) => slot.tensor)?.tensor.type ?? "");
    const node = element(
      row.callStatus === GUILTY ? "div.row.blamed" : "div.row",
      { role: "treeitem", ariaLevel: row.depth + 1, ariaSelected: String(row === this.selected) },
      element("span.cell", {}, element("span", {}, indent, fold, mark), ending(name(row.call))),
      this.stepView.golden && element("span.cell.faint", {}, element("span", {}, indent), ending(name(row.partner))),
      element("span.faint", {}, last),
    );
    if (folds) node.ariaExpanded = String(Boolean(row.isOpen));
    node.style.top = `${place * ROW_HEIGHT}px`;
    node.onclick = (event) => {
      if (folds && (event.target === fold || row === this.selected || !row.isOpen)) row.isOpen = !row.isOpen;
      this.choose(row);
    };
    return node;
  }

  choose(row) {
    if (!row) return;
    this.select(row);
    this.onSelect(row);
  }

  select(row) {
    this.selected = row;
    for (let outer = row.parent; outer; outer = outer.parent) outer.isOpen = true;
    this.refresh();
    const [top, { scrollTop, clientHeight }] = [this.shown.indexOf(row) * ROW_HEIGHT, this.view];
    if (top >= 0 && (top < scrollTop || top + ROW_HEIGHT > scrollTop + clientHeight)) this.view.scrollTop = top - clientHeight / 2;
    this.draw();
  }

  press(event) {
    const [row, at] = [this.selected ?? this.shown[0], this.shown.indexOf(this.selected)];
    const steps = { ArrowDown: 1, ArrowUp: -1, PageDown: 20, PageUp: -20, End: Infinity, Home: -Infinity };
    if (!row || event.ctrlKey || event.metaKey || event.altKey) return;
    if (event.key in steps) this.choose(this.shown[Math.min(Math.max(at + steps[event.key], 0), this.shown.length - 1)]);
    else if (event.key === "ArrowLeft" && !row.isOpen) this.choose(row.depth > 0 ? row.parent : row);
    else if (["ArrowLeft", "ArrowRight", "Enter"].includes(event.key)) {
      row.isOpen = row.children.length > 0 && (event.key === "Enter" ? !row.isOpen : event.key === "ArrowRight");
      this.choose(row);
    } else return;
    event.preventDefault();
  }

  nextCulprit() {
    const guilty = this.stepView.rows.filter((row) => row.callStatus === GUILTY);
    this.choose(guilty[(guilty.indexOf(this.selected) + 1) % guilty.length]);
  }
}
