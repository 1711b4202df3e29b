// Draws the adjacency matrix on a canvas, sorted by faction: a row per source agent and a column per target agent.
// The colors also differ in lightness, so they are distinguishable in grayscale.
const SQUARE_COLORS = { 1: "#0b62a0", 0: "#d4d4d4", "-1": "#f2a65a", [NO_VERDICT]: "#000" };
const MIN_LABELED_SIDE = 8; // CSS pixels; smaller squares have no agent names or grid lines
const MIN_SYMBOL_SIDE = 13; // CSS pixels; smaller squares have no sign symbol
const MIN_PIXEL_RATIO = 2; // keeps the canvas sharp in print
const CANVAS_PADDING = 3;
let matrixLayout = { margin: 0, side: 1 }; // of the last drawing; `side` is the size of one square

/** Return the [x, y] position of the top left corner of the square of `tie`. */
const getSquareOrigin = ({ network, factions }, tie) =>
  [network.j[tie], network.i[tie]].map((agent) => matrixLayout.margin + factions.rankByAgent[agent] * matrixLayout.side);

function drawSquare(context, view, tie) {
  const { side } = matrixLayout;
  const [x, y] = getSquareOrigin(view, tie);
  const size = Math.max(side - (side >= MIN_LABELED_SIDE ? 1 : 0), 1);
  // Without a "?" symbol, a missing verdict is shown by color.
  context.fillStyle = SQUARE_COLORS[side < MIN_SYMBOL_SIDE && view.verdicts[tie] === NO_VERDICT ? NO_VERDICT : view.states[tie]];
  context.fillRect(x, y, size, size);
  context.fillStyle = context.strokeStyle = view.states[tie] > 0 ? "#fff" : "#000";
  if (side >= MIN_SYMBOL_SIDE) {
    context.fillText(view.getSymbol(tie), x + size / 2, y + size / 2 + 1);
    if (view.hasChanged(tie)) context.strokeRect(x + 0.14 * size, y + 0.14 * size, 0.72 * size, 0.72 * size);
  } else if (side >= 3 && view.hasChanged(tie)) {
    context.fillRect(x + 0.36 * size, y + 0.36 * size, 0.28 * size, 0.28 * size);
  }
}

/** Label the rows and columns. Column labels are rotated unless all of them fit horizontally. */
function drawMatrixLabels(context, names) {
  const { margin, side } = matrixLayout;
  context.fillStyle = "#000";
  const isHorizontal = names.every((name) => context.measureText(name).width < side - 2);
  names.forEach((name, rank) => {
    const center = margin + (rank + 0.5) * side;
    context.textAlign = "right";
    context.fillText(name, margin - 4, center, margin - 4);
    context.save();
    context.translate(center, margin - (isHorizontal ? 9 : 4));
    context.rotate(isHorizontal ? 0 : -Math.PI / 2);
    context.textAlign = isHorizontal ? "center" : "left";
    context.fillText(name, 0, 0, isHorizontal ? side : margin - 4);
    context.restore();
  });
}

/** Outline each faction's block and the selected tie. */
function drawOutlines(context, view) {
  const { margin, side } = matrixLayout;
  Object.assign(context, { strokeStyle: "#000", lineWidth: side < MIN_LABELED_SIDE ? 1 : 2 });
  for (const members of view.factions.members) {
    const start = margin + view.factions.rankByAgent[members[0]] * side;
    if (members.length * side >= 4) context.strokeRect(start, start, members.length * side, members.length * side);
  }
  const size = Math.max(side, 9);
  const [x, y] = getSquareOrigin(view, view.tie).map((coordinate) => coordinate + (side - size) / 2);
  for (const [strokeStyle, lineWidth] of [["#000", 5], ["#f0e442", 3]]) {
    Object.assign(context, { strokeStyle, lineWidth });
    context.strokeRect(x, y, size, size);
  }
}

/** Draw `view`. Return a note if squares are smaller than a pixel, or else "". */
function drawMatrix(view) {
  const canvas = getElement("matrix");
  const [width, agentCount] = [canvas.clientWidth, view.factions.order.length];
  const pixelRatio = Math.max(MIN_PIXEL_RATIO, devicePixelRatio);
  canvas.width = canvas.height = Math.round(width * pixelRatio);
  const context = canvas.getContext("2d");
  const setFontSize = (size) => (context.font = `${size}px system-ui, sans-serif`);
  context.scale(pixelRatio, pixelRatio);
  context.textBaseline = "middle";

  setFontSize(Math.min(13, (0.9 * width) / agentCount));
  const hasLabels = (0.95 * width) / agentCount >= MIN_LABELED_SIDE;
  const names = hasLabels ? view.factions.order.map((agent) => truncateName(formatAgent(view, agent), 20)) : [];
  const margin = hasLabels ? Math.min(width / 3, 12 + Math.max(...names.map((name) => context.measureText(name).width))) : CANVAS_PADDING;
  matrixLayout = { margin, side: (width - margin - CANVAS_PADDING) / agentCount };
  drawMatrixLabels(context, names);

  setFontSize(Math.min(20, 0.62 * matrixLayout.side));
  context.textAlign = "center";
  for (const tie of view.states.keys()) {
    context.globalAlpha = view.isSingleAgent && !view.touchesSource(tie) ? 0.15 : 1;
    drawSquare(context, view, tie);
  }
  context.globalAlpha = 1;
  drawOutlines(context, view);
  if (matrixLayout.side >= 1) return "";
  return `With ${formatNumber(agentCount)} agents, a dot covers several pairs and shows one of their ties. The circle shows one agent's ties exactly.`;
}

/** Return the `{agent}` whose label was clicked, the nearest `{tie}`, or `{}`. */
function findMatrixTarget(view, { offsetX: x, offsetY: y }) {
  const { margin, side } = matrixLayout;
  if (x < margin !== y < margin) return { agent: view.factions.order[Math.floor((Math.max(x, y) - margin) / side)] };
  const getSquareDistance = (tie) => getDistance(getSquareOrigin(view, tie), [x - side / 2, y - side / 2]);
  const tie = findMinBy(view.states.keys(), getSquareDistance);
  return getSquareDistance(tie) <= Math.max(8, 0.71 * side) ? { tie } : {};
}
