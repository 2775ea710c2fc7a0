// The charts of a cell's checkpoints: cross-entropy against MMD, the selection at each α, and the training curves.

const METRIC_TITLES = {
  crossEntropy: "Validation cross-entropy", mmd: "Validation MMD",
  validationAccuracy: "Validation accuracy", testAccuracy: "Test accuracy",
};
const VARIANT_SYMBOLS = { plain: "circle", averaged: "diamond", soup: "star" };
// A curve chart whose values span more than this ratio has a logarithmic axis.
const LOG_AXIS_RATIO = 20;

const hasMetric = (cell, metric) => cell.series.some((series) => series[metric].some((value) => value !== null));

function drawTradeoff(cell) {
  const points = cell.series.flatMap((series) => series.step.map((_, index) => ({ series, index })));
  const getColumn = (metric) => points.map(({ series, index }) => series[metric][index]);
  const focusModels = cell.selections.filter(({ rule }) => rule !== data.oracleRule).map(({ modelIndex }) => cell.models[modelIndex]);
  const [xScale, yScale] = ["crossEntropy", "mmd"].map((metric) =>
    createCompressedScale(getColumn(metric), focusModels.map((model) => model[metric])));
  const colorMetric = hasMetric(cell, "testAccuracy") ? "testAccuracy" : "validationAccuracy";
  const checkpoints = {
    type: getScatterType(points.length), mode: "markers", hoverinfo: "text",
    x: getColumn("crossEntropy").map(xScale.transform), y: getColumn("mmd").map(yScale.transform),
    text: points.map(({ series, index }) =>
      `${describeSeries(series)}, step ${series.step[index]}<br>CE ${series.crossEntropy[index]}, MMD ${series.mmd[index]}<br>` +
      `validation ${formatPercent(series.validationAccuracy[index])}, test ${formatPercent(series.testAccuracy[index])}`),
    marker: {
      size: 6, opacity: 0.7, symbol: points.map(({ series }) => VARIANT_SYMBOLS[series.variant]),
      color: getColumn(colorMetric), colorscale: "Viridis",
      colorbar: { title: { text: METRIC_TITLES[colorMetric], side: "right" }, tickformat: ".1~%", thickness: 8, outlinewidth: 0, xpad: 4 },
    },
  };
  const createLine = (vertices, line) => ({
    x: vertices.map(([x]) => xScale.transform(x)), y: vertices.map(([, y]) => yScale.transform(y)),
    mode: "lines", line: { width: 1.5, ...line }, hoverinfo: "skip",
  });
  const traces = [
    checkpoints,
    createLine(cell.front, { color: COLORS.muted, shape: "hv" }),
    createLine(subdivideSegments(cell.hull), { color: COLORS.text, dash: "dash" }),
    createSelectionTrace(cell, (model) => xScale.transform(model.crossEntropy), (model) => yScale.transform(model.mmd), 13),
  ];
  const shading = { type: "rect", fillcolor: "#7d86961f", line: { width: 0 }, layer: "below" };
  const shapes = [
    ...xScale.tails.map(([x0, x1]) => ({ ...shading, x0, x1, yref: "paper", y0: 0, y1: 1 })),
    ...yScale.tails.map(([y0, y1]) => ({ ...shading, y0, y1, xref: "paper", x0: 0, x1: 1 })),
  ];
  const chart = getElement("tradeoff");
  drawChart(chart, traces, {
    xaxis: createAxis(METRIC_TITLES.crossEntropy, xScale.axisOptions), yaxis: createAxis(METRIC_TITLES.mmd, yScale.axisOptions), shapes,
  });
  installSelectionTooltip(chart, cell);
  getElement("tradeoff-legend").replaceChildren(
    ...cell.selections.map(({ rule }) => createRuleLabel(rule)),
    createLegendItem("—", COLORS.muted, "Pareto front"),
    createLegendItem("╌", COLORS.text, "convex hull, T(Δ)"),
  );
  getElement("tradeoff-note").textContent = [
    `${formatCount(points.length, "checkpoint")}.`,
    cell.series.some(({ variant }) => variant === "averaged") && "Small diamonds are averaged weights.",
    cell.nonFiniteCount && `Not drawn: ${formatCount(cell.nonFiniteCount, "checkpoint")} with a non-finite value.`,
    shapes.length && "The axes are compressed logarithmically in the shaded bands.",
  ].filter(Boolean).join(" ");
}

/** A straight segment is curved on a compressed scale, so it is drawn in short parts. */
function subdivideSegments(vertices) {
  const PART_COUNT = 16;
  const parts = vertices.slice(1).flatMap((end, index) => Array.from({ length: PART_COUNT }, (_, part) =>
    vertices[index].map((start, axis) => start + (end[axis] - start) * part / PART_COUNT)));
  return [...parts, vertices.at(-1)];
}

function drawAlphas(cell) {
  const lines = [["testAccuracy", COLORS.accent], ["validationAccuracy", COLORS.muted]].filter(([metric]) => hasMetric(cell, metric));
  const traces = lines.map(([metric, color]) => ({
    x: cell.alphas.alpha, y: cell.alphas[metric], mode: "lines", line: { color, shape: "hvh" },
    hovertemplate: `α = %{x}: %{y:.1%}<extra>${METRIC_TITLES[metric]}</extra>`,
  }));
  const currentAlpha = { type: "line", x0: data.alpha, x1: data.alpha, yref: "paper", y0: 0, y1: 1, line: { dash: "dot", width: 1 } };
  drawChart("alphas", traces, { xaxis: createAxis("α"), yaxis: createAxis("Accuracy", { tickformat: ".1~%" }), shapes: [currentAlpha] });
  getElement("alphas-legend").replaceChildren(
    ...lines.map(([metric, color]) => createLegendItem("—", color, METRIC_TITLES[metric])),
    createLegendItem("┊", COLORS.text, `α = ${data.alpha}`),
  );
}

/** Map each selected series to the rule whose color it takes: the first of `selections` that selects it. */
function mapSeriesToRules(cell, selections) {
  const rulesBySeries = new Map();
  for (const { rule, modelIndex } of selections) {
    const { trial, variant } = cell.models[modelIndex];
    const series = cell.series.find((candidate) => candidate.trial === trial && candidate.variant === variant);
    if (!rulesBySeries.has(series)) rulesBySeries.set(series, rule);
  }
  return rulesBySeries;
}

function drawCurves(cell, currentSelection) {
  const container = getElement("curves");
  container.querySelectorAll(".chart").forEach((chart) => Plotly.purge(chart));
  const metrics = Object.keys(METRIC_TITLES).filter((metric) => hasMetric(cell, metric));
  const charts = metrics.map(() => createElement("div", "chart"));
  container.replaceChildren(...charts);
  // One trace with null separators renders thousands of trials as fast as one.
  const plainSeries = cell.series.filter(({ variant }) => variant === "plain");
  const joinSeries = (getValues) => plainSeries.flatMap((series) => [...getValues(series), null]);
  const steps = joinSeries((series) => series.step);
  const labels = joinSeries((series) => series.step.map(() => `${describeSeries(series)}, ${series.state}`));
  const rulesBySeries = mapSeriesToRules(cell, [currentSelection, ...cell.selections]);
  metrics.forEach((metric, index) => {
    const type = getScatterType(steps.length);
    const values = joinSeries((series) => series[metric]);
    const background = {
      type, x: steps, y: values, text: labels, hoverinfo: "text+y",
      mode: "lines+markers", line: { color: COLORS.faint, width: 1 }, marker: { size: 2 },
    };
    const selectedCurves = Array.from(rulesBySeries, ([series, rule]) => ({
      type: "scatter", x: series.step, y: series[metric], text: describeSeries(series), hoverinfo: "text+y", mode: "lines",
      line: { color: getRuleStyle(rule).color, width: 2, dash: series.variant === "plain" ? "solid" : "dash" },
    }));
    const markers = createSelectionTrace(cell, (model) => model.step, (model) => model[metric], 10);
    const sorted = Float64Array.from([...values, ...markers.y].filter((value) => value !== null)).sort();
    const lossOptions = sorted[0] > 0 && sorted.at(-1) > LOG_AXIS_RATIO * sorted[0] ? { type: "log", dtick: 1 } : {};
    const yaxis = createAxis(METRIC_TITLES[metric], metric.endsWith("Accuracy") ? { tickformat: ".1~%" } : lossOptions);
    drawChart(charts[index], [background, ...selectedCurves, markers], { xaxis: createAxis("Step"), yaxis });
    installSelectionTooltip(charts[index], cell);
  });
  getElement("curves-legend").replaceChildren(...cell.selections.map(({ rule }) => createRuleLabel(rule)));
}
