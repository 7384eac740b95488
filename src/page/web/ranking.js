// Of a followed run: a bar for each module's own error, on a logarithmic scale.

function ranking({ result }) {
  const ranked = (result.ranking ?? []).filter((one) => one.error > 0);
  if (!result.followed || ranked.length === 0) return null;
  const size = (one) => Math.log10(Math.min(one.error, 10));
  const [high, low] = [size(ranked[0]), Math.max(size(ranked.at(-1)), size(ranked[0]) - 6) - 0.3];
  const bar = (one) => {
    const filled = element(one.faulty ? "div.filled.guilty" : "div.filled", {});
    filled.style.width = `${Math.max((100 * (size(one) - low)) / (high - low), 0.5)}%`;
    return element(
      "div.ranked",
      { title: `${one.phase}, step ${one.step}` },
      element(one.faulty ? "code.guilty" : "code", {}, one.faulty && "✖ ", one.module || "(the model)"),
      element("div", {}, filled),
      element("code", {}, one.error > 1e300 ? "NaN/Inf" : figure(one.error, 2)),
    );
  };
  const legend = element("span.faint", {}, "Relative error on the golden inputs, on a logarithmic scale");
  return card("ranking", "Each module's own error", legend, element("div.scroll", {}, ranked.map(bar)));
}
