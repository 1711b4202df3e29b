// Draws the network as an SVG: agents on a circle with gaps between factions, and each tie as a curved arrow.
const RADIUS = 100;
const MAX_ARROWS = 400; // with more ties, only those of the selected agent are drawn
const MAX_AGENTS = 120; // with more agents, only the selected agent and its neighbors are drawn
const MAX_UNCROWDED_AGENTS = 12; // with more agents, names are rotated and sign markers are smaller
const MAX_SPARSE_ARROWS = 30; // with more arrows, lines are thinner and sign markers are smaller
const CURVATURES = [0.1, 0.13, 0.07, 0.16, 0.04, 0.19, 0.22, 0.25, 0.3, -0.04, -0.08, -0.12, -0.16, -0.2, -0.25, -0.3];
const STAR_CURVATURES = [0.02]; // many arrows from one agent are easier to follow when nearly straight
const FACTION_COLORS = ["#fff", "#cfcfcf", "#bfe6d8", "#ecc9de", "#f6efad", "#cdd3f3"];
let circleLayout = { arrows: [] }; // of the last drawing, for hit testing

const getFactionColor = (faction) => FACTION_COLORS[faction % FACTION_COLORS.length];

/** Return the [x, y] position of each of `agents`, which are sorted by faction, and the radius of their nodes. */
function layOutAgents(agents, factionByAgent) {
  const factionCount = new Set(agents.map((agent) => factionByAgent[agent])).size;
  const maxGap = agents.length / factionCount / 2;
  const gap = factionCount > 1 && factionCount < agents.length ? Math.min(Math.max(0.6, agents.length / 25), maxGap) : 0;
  const slotCount = agents.length + gap * factionCount;
  let slot = -1 - gap;
  const positions = agents.map((agent, index) => {
    slot += 1 + (factionByAgent[agent] === factionByAgent[agents[index - 1]] ? 0 : gap);
    const angle = (2 * Math.PI * slot) / slotCount;
    return [agent, [RADIUS * Math.sin(angle), -RADIUS * Math.cos(angle)]];
  });
  return { positions: new Map(positions), nodeRadius: Math.min(agents.length > 6 ? 8 : 10, (2 * RADIUS) / slotCount) };
}

/** Return a quadratic Bézier curve. The side it bends to depends on its direction, so i → j and j → i are distinct. */
function createCurve(from, to, curvature) {
  const control = [(from[0] + to[0]) / 2 + (to[1] - from[1]) * curvature, (from[1] + to[1]) / 2 - (to[0] - from[0]) * curvature];
  const getPoint = (u) => [0, 1].map((axis) => (1 - u) ** 2 * from[axis] + 2 * u * (1 - u) * control[axis] + u ** 2 * to[axis]);
  return { getPoint, midpoint: getPoint(0.5), length: getDistance(from, to), path: `M${from} Q${control} ${to}` };
}

/** Give each tie the first of `curvatures` whose midpoint overlaps no node or other midpoint, so it can be clicked. */
function layOutArrows(network, ties, curvatures, { positions, nodeRadius }, markerRadius) {
  const arrows = [];
  const getClearance = ({ midpoint }) =>
    Math.min(
      2 * markerRadius,
      ...arrows.map((arrow) => getDistance(midpoint, arrow.midpoint)),
      ...[...positions.values()].map((position) => 2 * (getDistance(midpoint, position) - nodeRadius)),
    );
  for (const tie of ties) {
    const curves = curvatures.map((curvature) => createCurve(positions.get(network.i[tie]), positions.get(network.j[tie]), curvature));
    const clearCurve = curves.find((curve) => curves.length === 1 || getClearance(curve) === 2 * markerRadius);
    arrows.push({ tie, ...(clearCurve ?? findMinBy(curves, (curve) => -getClearance(curve))) });
  }
  return arrows;
}

function getTieClasses(view, tie) {
  const classes = [SIGN_NAMES[view.states[tie]].replace(" ", "-"), view.hasChanged(tie) && "changed", tie === view.tie && "selected"];
  return classes.filter(Boolean).join(" ");
}

function createArrow(view, { tie, getPoint, length, path }, nodeRadius, headScale) {
  const headFraction = 1 - Math.min(0.3, (nodeRadius + 9) / length);
  const [tail, tip] = [getPoint(headFraction - 0.01), getPoint(headFraction)];
  const angle = (Math.atan2(tip[1] - tail[1], tip[0] - tail[0]) * 180) / Math.PI;
  return createSvg(
    "g",
    { class: `tie ${getTieClasses(view, tie)}`, "data-tie": formatTie(view, tie) },
    createSvg("path", { class: "highlight", d: path }),
    createSvg("path", { class: "line", d: path }),
    createSvg("path", { class: "head", d: "M1 0 L-1 0.7 L-1 -0.7Z", transform: `translate(${tip}) rotate(${angle}) scale(${headScale})` }),
  );
}

/** Create the circled sign symbol at the midpoint of an arrow. */
function createSignMarker(view, { tie, midpoint }, radius) {
  return createSvg(
    "g",
    { class: `marker ${getTieClasses(view, tie)}`, transform: `translate(${midpoint})` },
    createSvg("circle", { r: radius }),
    createSvg("text", { "font-size": 1.8 * radius }, view.getSymbol(tie)),
  );
}

/** Create a one-line label that points away from the center of the circle. */
function createRadialLabel(name, [x, y], nodeRadius) {
  const offset = [x, y].map((coordinate) => (coordinate * (nodeRadius + 3)) / RADIUS);
  const angle = (Math.atan2(y, x) * 180) / Math.PI + (x < 0 ? 180 : 0);
  const style = { "text-anchor": x < 0 ? "end" : "start", "font-size": Math.min(9, 2.2 * nodeRadius) };
  return createSvg("text", { ...style, transform: `translate(${offset}) rotate(${angle})` }, truncateName(name, 24));
}

/** Create a horizontal label outside the circle, wrapped at 14 characters. */
function createHorizontalLabel(name, [x, y], nodeRadius) {
  const lines = truncateName(name, 48).match(/\S.{0,13}(?=\s|$)|\S.{0,12}-|\S.{0,13}/gu) ?? [];
  const [offsetX, offsetY] = [(x * (nodeRadius + 5)) / RADIUS, (y * (nodeRadius + 2 + 5 * lines.length)) / RADIUS];
  const spans = lines.map((line, index) => createSvg("tspan", { x: offsetX, y: offsetY + 10 * (index - (lines.length - 1) / 2) }, line));
  return createSvg("text", { "text-anchor": Math.abs(x) < 15 ? "middle" : x < 0 ? "end" : "start", "font-size": 9 }, ...spans);
}

function createAgentNode(view, agent, position, radius, isCrowded) {
  const name = view.cell.names[agent];
  const createLabel = isCrowded ? createRadialLabel : createHorizontalLabel;
  const isLabelInside = name === String(agent) && !isCrowded;
  return createSvg(
    "g",
    { class: `agent ${agent === view.from ? "selected" : ""}`, "data-agent": agent, transform: `translate(${position})` },
    createSvg("title", {}, formatAgent(view, agent)),
    createSvg("circle", { r: radius, fill: getFactionColor(view.factions.factionByAgent[agent]) }),
    isLabelInside ? createSvg("text", { "font-size": radius + 1, "text-anchor": "middle" }, name) : "",
    createLabel(isLabelInside ? formatValues(view, agent) : formatAgent(view, agent), position, radius),
  );
}

/** Draw `view`. Return a note on the omitted ties and agents, or "" if none are omitted because of size. */
function drawCircle(view) {
  const { network, factions, from } = view;
  const isPartial = network.i.length > MAX_ARROWS || factions.order.length > MAX_AGENTS;
  const ties = [...network.i.keys()].filter((tie) => !(isPartial || view.isSingleAgent) || view.touchesSource(tie));
  const endpoints = new Set(ties.flatMap((tie) => [network.i[tie], network.j[tie]]));
  // In a triad, faction members are adjacent in any order, so the agents keep fixed positions.
  const order = factions.order.length > 3 ? factions.order : factions.order.toSorted((a, b) => a - b);
  const agents = order.filter((agent) => order.length <= MAX_AGENTS || endpoints.has(agent));
  const layout = layOutAgents(agents, order.length > 3 ? factions.factionByAgent : []);
  const [isCrowded, isDense] = [agents.length > MAX_UNCROWDED_AGENTS, ties.length > MAX_SPARSE_ARROWS];
  const markerRadius = isDense || isCrowded ? 3.6 : 6;
  const arrows = layOutArrows(network, ties, isPartial && isDense ? STAR_CURVATURES : CURVATURES, layout, markerRadius);
  circleLayout = { arrows, markerRadius };

  const svg = getElement("network");
  svg.classList.toggle("dense", isDense);
  svg.replaceChildren(
    ...arrows.map((arrow) => createArrow(view, arrow, layout.nodeRadius, isDense ? 2 : 3.8)),
    ...(isDense && isCrowded ? [] : arrows.map((arrow) => createSignMarker(view, arrow, markerRadius))),
    ...agents.map((agent) => createAgentNode(view, agent, layout.positions.get(agent), layout.nodeRadius, isCrowded)),
  );
  const box = svg.getBBox();
  const getHalfExtent = (start, length) => Math.max(-start, start + length, RADIUS + 12) + 2;
  const [halfWidth, halfHeight] = [getHalfExtent(box.x, box.width), getHalfExtent(box.y, box.height)];
  svg.setAttribute("viewBox", [-halfWidth, -halfHeight, 2 * halfWidth, 2 * halfHeight]);
  if (!isPartial) return "";
  const agentNote = agents.length < order.length ? `, and ${formatNumber(agents.length)} of the ${formatNumber(order.length)} agents` : "";
  return `Of ${formatNumber(network.i.length)} ties, only the ${formatNumber(ties.length)} to and from agent ${view.cell.names[from]} are drawn${agentNote}.`;
}

/**
 * Return the clicked `{agent}` or `{tie}`, or `{}`. Arrows overlap, so the event target is unreliable for ties:
 * a midpoint under the pointer takes precedence, and then the nearest arrow.
 */
function findCircleTarget(event) {
  const node = event.target.closest(".agent");
  if (node) return { agent: Number(node.dataset.agent) };
  const { x, y } = new DOMPoint(event.clientX, event.clientY).matrixTransform(getElement("network").getScreenCTM().inverse());
  const nearestByMidpoint = findMinBy(circleLayout.arrows, ({ midpoint }) => getDistance(midpoint, [x, y]));
  if (getDistance(nearestByMidpoint.midpoint, [x, y]) <= circleLayout.markerRadius) return { tie: nearestByMidpoint.tie };
  const getCurveDistance = ({ getPoint }) => Math.min(...Array.from({ length: 100 }, (_, step) => getDistance(getPoint(step / 100), [x, y])));
  const nearestByCurve = findMinBy(circleLayout.arrows, getCurveDistance);
  return getCurveDistance(nearestByCurve) < 12 ? { tie: nearestByCurve.tie } : {};
}
