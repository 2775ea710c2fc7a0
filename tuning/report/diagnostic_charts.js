// The confusion matrix, ROC curve and reliability plot of one selected model.

// A confusion matrix with more classes shows its counts on hover only.
const MAX_ANNOTATED_CLASSES = 12;
const DIAGONAL = { type: "line", x0: 0, y0: 0, x1: 1, y1: 1, line: { color: COLORS.muted, width: 1, dash: "dot" } };
const UNIT_AXIS_OPTIONS = { range: [-0.03, 1.03], tickformat: ".0%" };

function drawDiagnostics({ diagnostics }, color) {
  getElement("diagnostics").hidden = diagnostics === null;
  getElement("no-diagnostics").hidden = diagnostics !== null;
  if (diagnostics === null) return;
  for (const element of document.querySelectorAll(".diagnostics-split")) element.textContent = diagnostics.split;
  drawConfusionMatrix(diagnostics);
  drawRoc(diagnostics, color);
  drawReliability(diagnostics, color);
}

function drawConfusionMatrix({ classes, confusion }) {
  const labels = classes.map(escapeHtml);
  const rowFractions = confusion.map((row) => {
    const total = row.reduce((sum, count) => sum + count, 0);
    return row.map((count) => (total ? count / total : 0));
  });
  const heatmap = {
    type: "heatmap", x: labels, y: labels, z: rowFractions, zmin: 0, zmax: 1, showscale: false,
    text: confusion.map((row) => row.map(String)), colorscale: [[0, "#f4f6f9"], [1, COLORS.accent]], xgap: 1, ygap: 1,
    texttemplate: classes.length <= MAX_ANNOTATED_CLASSES ? "%{text}" : "",
    hovertemplate: "true %{y}, predicted %{x}: %{text} (%{z:.1%} of the row)<extra></extra>",
  };
  drawChart("confusion", [heatmap], {
    xaxis: createAxis("Predicted class", { type: "category", showgrid: false }),
    yaxis: createAxis("True class", { type: "category", showgrid: false, autorange: "reversed" }),
  });
}

function drawRoc({ roc }, color) {
  getElement("roc").hidden = roc.length === 0;
  getElement("no-roc").hidden = roc.length > 0;
  if (roc.length === 0) return;
  const curve = {
    x: roc.map(([x]) => x), y: roc.map(([, y]) => y), mode: "lines", line: { color },
    hovertemplate: "false positives %{x:.1%}, true positives %{y:.1%}<extra></extra>",
  };
  drawChart("roc", [curve], {
    xaxis: createAxis("False positive rate", UNIT_AXIS_OPTIONS), yaxis: createAxis("True positive rate", UNIT_AXIS_OPTIONS), shapes: [DIAGONAL],
  });
}

function drawReliability({ reliability }, color) {
  const counts = reliability.map(([, , count]) => count);
  const bins = {
    x: reliability.map(([confidence]) => confidence), y: reliability.map(([, accuracy]) => accuracy), text: counts,
    mode: "lines+markers", line: { color, width: 1 }, cliponaxis: false,
    marker: { size: counts.map((count) => 4 + 14 * Math.sqrt(count / Math.max(...counts))) },
    hovertemplate: "confidence %{x:.1%}, accuracy %{y:.1%}, %{text} examples<extra></extra>",
  };
  drawChart("reliability", [bins], {
    xaxis: createAxis("Mean confidence", UNIT_AXIS_OPTIONS), yaxis: createAxis("Accuracy", UNIT_AXIS_OPTIONS), shapes: [DIAGONAL],
  });
}
