// Puts the page together, and follows its address.

const DARK = "(prefers-color-scheme: dark)";

function redrawCharts() {
  for (const canvas of document.querySelectorAll("canvas")) canvas.redraw();
}

async function unpack(text) {
  const letters = atob(text);
  const bytes = new Uint8Array(letters.length).map((_, i) => letters.charCodeAt(i));
  return new Response(new Blob([bytes]).stream().pipeThrough(new DecompressionStream("deflate"))).json();
}

class Page {
  constructor(data) {
    const { culprit, culprits = culprit ? [culprit] : [] } = data.result;
    this.stepViews = data.stepViews.map((raw) => new StepView(raw, [culprit, ...culprits].filter(Boolean)));
    this.plotPlace = element("div");
    this.explorer = element("div.explorer", { id: "explorer" });
    this.details = element("section", { id: "details" });
    this.reveal = () => this.explorer.scrollIntoView({ block: "nearest" });
    const ofSteps = this.stepViews.length > 0 && [this.plotPlace, chain(data, this), this.explorer];
    const sections = [header(data), answer(data, this), ranking(data), tokenMap(data), ofSteps, curves(data), course(data), parameters(data), grid(data, this)];
    document.querySelector("main").replaceWith(element("main", {}, sections, tip));
    if (this.stepViews.length === 0) return;
    this.show((culprit && this.stepViewAt(culprit)) ?? this.stepViews[0]);
    addEventListener("hashchange", () => this.follow());
    addEventListener("keydown", (event) => this.press(event));
    if (this.follow()) this.reveal();
  }

  stepViewAt({ step, rank }) {
    return this.stepViews.find((stepView) => stepView.step === step && stepView.rank === rank);
  }

  has(place) {
    return place.call !== null && Boolean(this.stepViewAt(place));
  }

  show(stepView) {
    this.stepView = stepView;
    this.tree = new Tree(stepView, (row) => this.describe(row, true));
    const picker = element("select", { id: "stepView", ariaLabel: "Step and rank" },
      this.stepViews.map((one) => element("option", { selected: one === stepView }, `step ${one.step}, rank ${one.rank}`)));
    picker.onchange = () => this.show(this.stepViews[picker.selectedIndex]);
    const plotted = plot(stepView, this) || card("plot", "No call has a figure to plot", []);
    plotted.firstChild.append(picker);
    this.plotPlace.replaceChildren(plotted);
    this.explorer.replaceChildren(this.tree.node, this.details);
    const row = stepView.culprit ?? stepView.rows.find((one) => one.call?.kind === "module") ?? stepView.rows[0];
    if (!row) return;
    row.isOpen = row !== stepView.culprit;
    this.tree.select(row);
    this.describe(row, false);
  }

  describe(row, changesAddress) {
    this.details.replaceChildren(element("div", {}, ...details(row, this.stepView)));
    this.details.scrollTop = 0;
    if (changesAddress && row.call) history.replaceState(null, "", this.stepView.anchorOf(row.call));
  }

  go(anchor) {
    history.pushState(null, "", anchor);
    this.follow();
    this.reveal();
    this.tree.view.focus({ preventScroll: true });
  }

  // Returns whether the address names a step that the page holds.
  follow() {
    const [, step, rank, id] = (location.hash.match(/^#step(\d+)-rank(\d+)-call(\d+)$/) ?? []).map(Number);
    const stepView = this.stepViewAt({ step, rank });
    if (stepView && stepView !== this.stepView) this.show(stepView);
    const row = stepView?.target.byId[id]?.row;
    if (row) {
      this.tree.select(row);
      this.describe(row, false);
    }
    return Boolean(stepView);
  }

  press(event) {
    if (event.target.matches("input, select") || event.ctrlKey || event.metaKey || event.altKey) return;
    if (event.key === "/") this.tree.search.focus();
    else if (event.key === "n") this.tree.nextCulprit();
    else return;
    event.preventDefault();
  }
}

new Page(await unpack(document.getElementById("data").textContent));
matchMedia(DARK).onchange = redrawCharts;
