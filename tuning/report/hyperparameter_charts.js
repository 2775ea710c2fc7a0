// Hyperparameter importances and the parallel-coordinates plot.

// From the best quarter of a cell's trials to the worst.
const QUARTILE_COLORS = ["#08306b", "#4292c6", "#9ecae1", "#d5dae2"];
const QUARTILE_LABELS = ["best quarter", "second", "third", "worst quarter"];
const MIN_RELIABLE_TRIALS = 20;
const AXIS_SPACING_PIXELS = 78;

function drawImportances({ axes, importances, trialCount, cellCount }) {
  const chart = getElement("importances");
  chart.hidden = importances.length === 0;
  let note = `Optuna's PED-ANOVA: how far the best quarter of trials by ${data.rankingRule} differs from all trials in each ` +
    `hyperparameter. It pools ${formatCount(trialCount, "trial")} from ${formatCount(cellCount, "cell")} of this algorithm and backbone.`;
  if (trialCount < MIN_RELIABLE_TRIALS) note += " With so few trials, the shares are mostly noise.";
  if (axes.length === 0) note = "No hyperparameter varies between these trials.";
  else if (chart.hidden) note = `Importances need ${data.minImportanceTrials} trials whose scores differ; this search has ${trialCount}.`;
  getElement("importances-note").textContent = note;
  if (chart.hidden) return;
  const values = importances.map(([, value]) => value);
  const bars = {
    type: "bar", orientation: "h", x: values, y: importances.map(([name]) => escapeHtml(name)), hoverinfo: "skip",
    marker: { color: COLORS.accent }, texttemplate: "%{x:.0%}", textposition: "outside", cliponaxis: false,
  };
  drawChart(chart, [bars], {
    xaxis: createAxis("Share of importance", { tickformat: ".0%", range: [0, 1.2 * Math.max(...values)] }),
    yaxis: { type: "category", autorange: "reversed", automargin: true, ticksuffix: " " },
  });
}

/** Return the position of `value` on `axis`, from 0 to 1. */
function getAxisPosition({ categories, minimum, maximum, log }, value) {
  if (categories) return categories.indexOf(value) / (categories.length - 1);
  const scale = log ? Math.log : Number;
  return (scale(value) - scale(minimum)) / (scale(maximum) - scale(minimum));
}

/** The plot consists of line traces, because Plotly's own type needs WebGL and has no logarithmic axes or hover. */
function drawParallelCoordinates({ rankedTrials }, { axes }) {
  getElement("parallel-figure").hidden = axes.length === 0 || rankedTrials.length < 2;
  if (getElement("parallel-figure").hidden) return;
  const rankAxis = { name: "rank", minimum: rankedTrials.length, maximum: 1 };
  const allAxes = [rankAxis, ...axes];
  const quartiles = Map.groupBy(rankedTrials, ({ rank }) => Math.floor(4 * (rank - 1) / rankedTrials.length));
  const traces = [...quartiles].sort(([first], [second]) => second - first).map(([quartile, trials]) => {
    const joinTrials = (getValue) => trials.flatMap(({ trial, rank, values }) =>
      [...[rank, ...values].map((value, index) => getValue(value, index, trial)), null]);
    return {
      type: getScatterType(rankedTrials.length * allAxes.length), mode: "lines+markers", hoverinfo: "text",
      x: joinTrials((_, index) => index),
      y: joinTrials((value, index) => getAxisPosition(allAxes[index], value)),
      text: joinTrials((value, index, trial) => escapeHtml(`trial ${trial}: ${allAxes[index].name} = ${formatNumber(value)}`)),
      line: { color: QUARTILE_COLORS[quartile], width: quartile === 0 ? 2 : 1.2 }, marker: { size: 4 },
    };
  });
  const annotations = allAxes.flatMap((axis, x) => (axis.categories ?? [axis.minimum, axis.maximum]).map((value) => {
    const y = getAxisPosition(axis, value);
    return { x, y, text: escapeHtml(formatNumber(value)), yshift: y === 0 ? -11 : 11, showarrow: false, font: { size: 11 }, bgcolor: "#fff" };
  }));
  const chart = getElement("parallel");
  chart.style.minWidth = `${AXIS_SPACING_PIXELS * allAxes.length}px`;
  const ticktext = allAxes.map(({ name, log }) => escapeHtml(name).replaceAll("_", "_<br>") + (log ? "<br>(log)" : ""));
  drawChart(chart, traces, {
    xaxis: {
      tickvals: [...allAxes.keys()], ticktext, tickangle: 0, range: [-0.4, allAxes.length - 0.5],
      gridcolor: COLORS.muted, zeroline: false, automargin: true, fixedrange: true,
    },
    yaxis: { visible: false, range: [-0.12, 1.12], fixedrange: true }, margin: { t: 15, r: 0, b: 45, l: 0 }, annotations,
  });
  getElement("parallel-legend").replaceChildren(
    ...QUARTILE_LABELS.map((label, index) => createLegendItem("━", QUARTILE_COLORS[index], label)));
}
