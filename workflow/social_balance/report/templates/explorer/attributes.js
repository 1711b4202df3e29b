// The agents' attributes at the view's iteration.

/** Return each attribute's name and labels, with the agents' `codes` and `isPublic` flags in state `t`. */
const getAttributes = (cell, t) => cell.attributes.map((attribute) => ({ ...attribute, ...attribute.periods.findLast((period) => period.t <= t) }));

/** Return the values of `agent`, as in "Red, north", or "" without attributes. */
const formatValues = (view, agent) => view.attributes.map(({ labels, codes }) => isolateText(labels[codes[agent]])).join(", ");

/** Return the name of `agent`, followed by any values in parentheses. */
const formatAgent = (view, agent) => isolateText(view.cell.names[agent]) + (view.attributes.length ? ` (${formatValues(view, agent)})` : "");

const describeValues = (view, agent) =>
  view.attributes.map(
    ({ name, labels, codes, isPublic }) =>
      `Agent ${isolateText(view.cell.names[agent])}'s ${name} is ${labels[codes[agent]]}${isPublic[agent] ? "" : ", which only it knows"}.`,
  );

/** Count the values among `members`, as in "3 Red, 1 Blue", with one part per attribute. */
const countValues = (view, members) =>
  view.attributes.map(({ labels, codes }) =>
    [...Map.groupBy(members, (agent) => codes[agent])].map(([code, agents]) => `${formatNumber(agents.length)} ${isolateText(labels[code])}`).join(", "),
  );

/** State how many ties within and between the groups of each attribute are positive. */
function describeGaps({ attributes, network, states }) {
  const sentences = attributes.map(({ name, codes }) => {
    const counts = [0, 1].map(() => ({ positive: 0, total: 0 }));
    states.forEach((state, tie) => {
      const count = counts[Number(codes[network.i[tie]] !== codes[network.j[tie]])];
      count.positive += state === 1;
      count.total += 1;
    });
    const [within, between] = counts.map(({ positive, total }) => `${formatNumber(positive)} of ${formatNumber(total)}`);
    return `By ${name}, ${within} ties within groups are positive, and ${between} between groups.`;
  });
  return sentences.join(" ");
}
