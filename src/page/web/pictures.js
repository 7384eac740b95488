// Where in a kept tensor the error lies. A null among the numbers is NaN or Inf.

function heatMap({ shape, columns, heat }, what) {
  const rows = heat.length / columns;
  const most = largest(heat) || 1;
  const [allRows, allColumns] = [shape.slice(0, -1).reduce((a, b) => a * b, 1), shape.at(-1)];
  return chart(Math.min(rows * 12, 150), `Heat map of the ${what}`, (context, width, height, palette) => {
    const [across, down] = [width / columns, height / rows];
    heat.forEach((size, i) => {
      const [left, top] = [Math.round((i % columns) * across), Math.round(Math.floor(i / columns) * down)];
      const [right, bottom] = [Math.round(((i % columns) + 1) * across), Math.round((Math.floor(i / columns) + 1) * down)];
      const colour = size === null ? palette.ink : palette.guilty;
      shade(context, size === null ? 1 : size / most, colour, left, top, right - left, bottom - top);
    });
    return (x, y) => {
      const [row, column] = [Math.floor(y / down), Math.floor(x / across)];
      const size = heat[row * columns + column];
      const at = `row ${Math.ceil((row * allRows) / rows)}, column ${Math.ceil((column * allColumns) / columns)}`;
      return { text: `${at}: ${size === null ? "NaN or Inf" : `about ${figure(size)}`}` };
    };
  });
}

// Each of `series` is [numbers, colour]. The first is filled, and a second is outlined over it.
function bars(label, series, nameOfBar) {
  const count = series[0][0].length;
  const most = largest(series.flatMap(([numbers]) => numbers)) || 1;
  const canvas = chart(58, label, (context, width, height, palette) => {
    const [across, bottom] = [width / count, height - 14];
    series.forEach(([numbers, colour], layer) =>
      numbers.forEach((number, i) => {
        const tall = Math.max(((number ?? most) / most) * bottom, number === 0 ? 0 : 1);
        const paint = palette[number === null ? "ink" : colour];
        fill(context, paint, i * across, bottom - tall, Math.max(across - 1, 1), layer ? Math.min(tall, 2) : tall);
      }),
    );
    fill(context, palette.line, 0, bottom, width, 1);
    write(context, nameOfBar(0), 0, height - 6, palette.faint);
    write(context, nameOfBar(count - 1), width, height - 6, palette.faint, "right");
    return (x) => {
      const i = Math.min(Math.floor(x / across), count - 1);
      return { text: `${nameOfBar(i)}: ${series.map(([numbers]) => figure(numbers[i])).join(", ")}` };
    };
  });
  return [element("h3", {}, label), canvas];
}

function pictures(picture, hasGolden) {
  const { shape, axes, range, histograms, powers, worst } = picture;
  const what = hasGolden ? "error" : "magnitude";
  const byAxis = ([name, sizes], axis) =>
    shape[axis] > 1 &&
    bars(`Root mean square ${what} by ${name} (axis ${axis})`, [[sizes, "guilty"]], (i) => `${Math.ceil((i * shape[axis]) / sizes.length)}`);
  const [lowest, counts] = [powers[0]?.[0], new Map(powers)];
  const byPower = Array.from({ length: powers.length && powers.at(-1)[0] - lowest + 1 }, (_, i) => counts.get(lowest + i) ?? 0);
  const values = [[histograms[1], "accent"], ...(hasGolden ? [[histograms[0], "ink"]] : [])];
  const valueAt = (i) => figure(range[0] + ((range[1] - range[0]) * i) / (histograms[1].length - 1), 3);
  const elementRow = ([index, golden, target]) => [`[${index.join(", ")}]`, ...(hasGolden ? [golden] : []), target];
  return element(
    "div",
    { id: "pictures" },
    element("h3", {}, `Largest ${what}: the last axis across, the others down`),
    heatMap(picture, what),
    axes.map(byAxis),
    bars(hasGolden ? "Values of the target, and as lines those of the golden run" : "Values", values, valueAt),
    byPower.length > 0 && bars(`Elements by their ${what}`, [[byPower, "guilty"]], (i) => figure(2 ** (lowest + i), 1)),
    element("h3", {}, hasGolden ? "Worst elements" : "Largest elements"),
    table(hasGolden ? ["Index", "Golden", "Target"] : ["Index", "Value"], worst.map(elementRow)),
  );
}
