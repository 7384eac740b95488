// Canvases that follow their size and the theme, and what they share.

const tip = element("div.tip", { hidden: true });

// A canvas cannot take a CSS variable, so an element resolves it.
function colours() {
  const probe = document.body.appendChild(element("span"));
  const found = {};
  for (const name of ["ink", "faint", "line", "guilty", "victim", "clean", "accent", "band", "card", "page"]) {
    probe.style.color = `var(--${name})`;
    found[name] = getComputedStyle(probe).color;
  }
  probe.remove();
  return found;
}

// `draw(context, width, height, colours)` may return what tells the thing at (x, y): {text, go}.
function chart(height, label, draw) {
  const canvas = element("canvas", { role: "img", ariaLabel: label });
  canvas.style.height = `${height}px`;
  let find;
  canvas.redraw = () => {
    const width = canvas.clientWidth;
    [canvas.width, canvas.height] = [width * devicePixelRatio, height * devicePixelRatio];
    const context = canvas.getContext("2d");
    context.scale(devicePixelRatio, devicePixelRatio);
    context.font = "11px system-ui, sans-serif";
    context.textBaseline = "middle";
    if (width > 0) find = draw(context, width, height, colours());
  };
  new ResizeObserver(canvas.redraw).observe(canvas);
  canvas.onmousemove = (event) => {
    const found = find?.(event.offsetX, event.offsetY);
    Object.assign(tip, { hidden: !found, textContent: found?.text ?? "" });
    tip.style.left = `${Math.min(event.clientX + 14, innerWidth - tip.offsetWidth - 20)}px`;
    tip.style.top = `${event.clientY + 14}px`;
    canvas.style.cursor = found?.go ? "pointer" : "";
  };
  canvas.onmouseleave = () => (tip.hidden = true);
  canvas.onclick = (event) => find?.(event.offsetX, event.offsetY)?.go?.();
  return canvas;
}

function write(context, text, x, y, colour, align = "left") {
  Object.assign(context, { fillStyle: colour, textAlign: align });
  context.fillText(text, x, y);
}

function fill(context, colour, ...rectangle) {
  context.fillStyle = colour;
  context.fillRect(...rectangle);
}

const LEFT = 52;

// Returns where a number lies. Zero has a line below the axis, and NaN and Inf one above it.
function logAxis(numbers, top, bottom) {
  const positive = numbers.filter((number) => number > 0 && number < Infinity);
  const high = positive.length ? Math.floor(Math.log10(largest(positive))) + 1 : 0;
  const low = Math.max(positive.length ? Math.floor(Math.log10(smallest(positive))) : -8, high - 14);
  const hasZero = numbers.includes(0);
  const hasBroken = numbers.includes(Infinity);
  const [start, end] = [bottom - (hasZero ? 16 : 0), top + (hasBroken ? 16 : 0)];
  const place = (number) => {
    if (number === 0 || number === Infinity) return number ? top : bottom;
    const power = Math.min(Math.max(Math.log10(number), low), high);
    return start + ((end - start) * (power - low)) / (high - low);
  };
  place.draw = (context, width, { line, faint }) => {
    const marks = [hasZero && [0, "0"], hasBroken && [Infinity, "NaN, Inf"]].filter(Boolean);
    for (let power = high; power >= low; power -= Math.ceil((high - low) / 7)) {
      marks.push([10 ** power, figure(10 ** power, 1)]);
    }
    for (const [number, text] of marks) {
      fill(context, line, LEFT, Math.round(place(number)), width - LEFT, 1);
      write(context, text, LEFT - 6, place(number), faint, "right");
    }
  };
  return place;
}

// From the page's colour to the accent, or to the colour of guilt.
function shade(context, share, colour, ...rectangle) {
  context.globalAlpha = 0.06 + 0.94 * share;
  fill(context, colour, ...rectangle);
  context.globalAlpha = 1;
}
