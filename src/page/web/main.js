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
    this.scenes = data.scenes.map((raw) => new Scene(raw, [culprit, ...culprits].filter(Boolean)));
    this.plotPlace = element("div");
    this.explorer = element("div.explorer", { id: "explorer" });
    this.details = element("section", { id: "details" });
    this.reveal = () => this.explorer.scrollIntoView({ block: "nearest" });
    const ofScenes = this.scenes.length > 0 && [this.plotPlace, chain(data, this), this.explorer];
    const sections = [header(data), answer(data, this), ofScenes, curves(data), course(data), parameters(data), grid(data, this)];
    document.querySelector("main").replaceWith(element("main", {}, sections, tip));
    if (this.scenes.length === 0) return;
    this.show((culprit && this.sceneAt(culprit)) ?? this.scenes[0]);
    addEventListener("hashchange", () => this.follow());
    addEventListener("keydown", (event) => this.press(event));
    if (this.follow()) this.reveal();
  }

  sceneAt({ step, rank }) {
    return this.scenes.find((scene) => scene.step === step && scene.rank === rank);
  }

  has(place) {
    return place.call !== null && Boolean(this.sceneAt(place));
  }

  show(scene) {
    this.scene = scene;
    this.tree = new Tree(scene, (row) => this.describe(row, true));
    const picker = element("select", { id: "scene", ariaLabel: "Step and rank" },
      this.scenes.map((one) => element("option", { selected: one === scene }, `step ${one.step}, rank ${one.rank}`)));
    picker.onchange = () => this.show(this.scenes[picker.selectedIndex]);
    const plotted = plot(scene, this) || card("plot", "No call has a figure to plot", []);
    plotted.firstChild.append(picker);
    this.plotPlace.replaceChildren(plotted);
    this.explorer.replaceChildren(this.tree.node, this.details);
    const row = scene.culprit ?? scene.rows.find((one) => one.call?.kind === "module") ?? scene.rows[0];
    if (!row) return;
    row.isOpen = row !== scene.culprit;
    this.tree.select(row);
    this.describe(row, false);
  }

  describe(row, changesAddress) {
    this.details.replaceChildren(element("div", {}, ...details(row, this.scene)));
    this.details.scrollTop = 0;
    if (changesAddress && row.call) history.replaceState(null, "", this.scene.anchorOf(row.call));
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
    const scene = this.sceneAt({ step, rank });
    if (scene && scene !== this.scene) this.show(scene);
    const row = scene?.target.byId[id]?.row;
    if (row) {
      this.tree.select(row);
      this.describe(row, false);
    }
    return Boolean(scene);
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
