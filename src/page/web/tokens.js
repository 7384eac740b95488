// Modules against tokens. A column stands for several tokens if there are many.

function tokenMap({ tokenMap: { columns, rows }, result }) {
  if (rows.length === 0) return null;
  const sizes = rows.flatMap(([, errors]) => errors).filter((error) => error > 0);
  const high = Math.log(Math.min(largest(sizes), 1));
  const low = Math.min(Math.log(sizes.toSorted((a, b) => a - b)[sizes.length >> 3]), high - Math.LN10);
  const { token, module = "" } = result.culprit ?? {};
  const isUpTo = ([sequence, position]) => sequence < token.sequence || (sequence === token.sequence && position <= token.position);
  const isAround = (outer, inner) => `${inner}.`.startsWith(`${outer}.`);
  const guiltyRow = rows.findIndex(([name]) => isAround(name, module) || isAround(module, name));
  const down = Math.max(Math.min(16, 520 / rows.length), 4);
  const left = Math.min(6 * largest(rows.map(([name]) => name.length)) + 12, 280);
  const label = (name) => (6 * name.length + 12 > left ? `…${name.slice(-Math.floor((left - 20) / 6))}` : name || "(the model)");
  const canvas = chart(rows.length * down + 18, "Modules by tokens", (context, width, height, palette) => {
    const across = Math.min((width - left) / columns.length, 40);
    const gap = (size) => (size > 6 ? 1 : 0);
    rows.forEach(([name, errors], line) => {
      if (line % Math.ceil(12 / down) === 0) write(context, label(name), left - 6, Math.max((line + 0.5) * down, 6), palette.faint, "right");
      errors.forEach((error, column) => {
        const share = error > 0 ? Math.min(Math.max((Math.log(error) - low) / (high - low), 0), 1) : 0;
        if (error !== null) shade(context, share * 0.85, palette.accent, left + column * across, line * down, across - gap(across), down - gap(down));
      });
    });
    let free = 0;
    columns.forEach(([sequence, position], column) => {
      const [x, starts] = [left + column * across, sequence !== columns[column - 1]?.[0]];
      if (starts && column > 0 && columns.at(-1)[0] < 64) fill(context, palette.ink, x - 1, 0, 1, height - 18);
      if (x < free || (!starts && columns.at(-1)[0] > 0)) return;
      write(context, columns.at(-1)[0] > 0 ? `sequence ${sequence}` : `token ${position}`, x, height - 7, palette.faint);
      free = x + 80;
    });
    if (token && guiltyRow >= 0) write(context, "✖", left + (columns.findLastIndex(isUpTo) + 0.5) * across, (guiltyRow + 0.5) * down, palette.guilty, "center");
    return (x, y) => {
      const [[name, errors] = [], column] = [rows[Math.floor(y / down)], Math.floor((x - left) / across)];
      const error = errors?.[column];
      return error !== undefined && { text: `${name}, sequence ${columns[column][0]}, position ${columns[column][1]}: ${error === null ? "not compared" : figure(error, 2)}` };
    };
  });
  const scale = sizes.length === 0 ? "All rows are equal." : `Relative error, from ${figure(Math.exp(low), 1)} or less (faint) to ${figure(Math.exp(high), 1)} (strong).`;
  return card("tokens", "Modules by tokens", element("span.faint", {}, scale, token && " ✖ the first bad token"), canvas);
}
