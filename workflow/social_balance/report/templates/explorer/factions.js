// Partitions agents into factions, minimizing frustrated ties: negative within a faction, or positive between two.
// The result is exact for a balanced state, and a local optimum otherwise. The search runs in the browser on demand,
// because precomputing it for every state of every run would make the report slower to build and larger.
const FEW_FACTIONS = 8; // up to this many are sorted by first agent and listed without a "more" button

/** Return each agent's [neighbor, sign] pairs for its non-neutral ties in both directions. */
function buildAdjacency(network, states, agentCount) {
  const adjacency = Array.from({ length: agentCount }, () => []);
  states.forEach((sign, tie) => {
    if (Math.abs(sign) !== 1) return;
    adjacency[network.i[tie]].push([network.j[tie], sign]);
    adjacency[network.j[tie]].push([network.i[tie], sign]);
  });
  return adjacency;
}

/**
 * Label all agents by breadth-first search.
 * @param {(agent: number) => number} getRootLabel Labels the agent at which a search starts.
 * @param {(label: number, sign: number) => number | undefined} getNeighborLabel Labels a neighbor, or skips the tie.
 */
function propagateLabels(adjacency, getRootLabel, getNeighborLabel) {
  const labels = adjacency.map(() => undefined);
  for (const start of adjacency.keys()) {
    if (labels[start] !== undefined) continue;
    labels[start] = getRootLabel(start);
    const queue = [start];
    for (const agent of queue) {
      for (const [neighbor, sign] of adjacency[agent]) {
        if (labels[neighbor] !== undefined) continue;
        labels[neighbor] = getNeighborLabel(labels[agent], sign);
        if (labels[neighbor] !== undefined) queue.push(neighbor);
      }
    }
  }
  return labels;
}

/** Return the label with the highest sum of signs to `members`, or undefined if their current label is as good. */
function findBetterLabel(adjacency, labels, members, unusedLabel) {
  const [scores, memberSet] = [new Map([[unusedLabel, 0]]), new Set(members)];
  for (const agent of members) {
    for (const [neighbor, sign] of adjacency[agent]) {
      if (!memberSet.has(neighbor)) scores.set(labels[neighbor], (scores.get(labels[neighbor]) ?? 0) + sign);
    }
  }
  const bestLabel = findMinBy(scores.keys(), (label) => -scores.get(label));
  return scores.get(bestLabel) > (scores.get(labels[members[0]]) ?? 0) ? bestLabel : undefined;
}

const groupByLabel = (labels, agents) => [...Map.groupBy(agents, (agent) => labels[agent]).values()];

/** Update `labels` in place, moving single agents and then whole factions until no move reduces frustration. */
function runLocalSearch(adjacency, labels, agents) {
  let unusedLabel = adjacency.length;
  const tryMoves = (groups) => {
    let hasMoved = false;
    for (const members of groups) {
      const label = findBetterLabel(adjacency, labels, members, ++unusedLabel);
      if (label === undefined) continue;
      for (const agent of members) labels[agent] = label;
      hasMoved = true;
    }
    return hasMoved;
  };
  while (tryMoves(agents.map((agent) => [agent])) || tryMoves(groupByLabel(labels, agents)));
}

/**
 * Run the local search from three initial partitions, and return the best result.
 * `members` lists the agents of each faction, and `order` concatenates those lists. `factionByAgent` and `rankByAgent`
 * give each agent's index into `members` and `order`.
 */
function findFactions(network, states, agentCount) {
  const adjacency = buildAdjacency(network, states, agentCount);
  const agents = [...new Set([...network.i, ...network.j])].sort((a, b) => a - b);
  const bipartition = propagateLabels(adjacency, () => 0, (label, sign) => (sign > 0 ? label : 1 - label));
  const positiveComponents = propagateLabels(adjacency, (agent) => agent, (label, sign) => (sign > 0 ? label : undefined));
  const singletons = [...adjacency.keys()];
  const candidates = [bipartition, positiveComponents, singletons].map((labels) => {
    runLocalSearch(adjacency, labels, agents);
    const frustrated = states.filter((sign, tie) => sign === (labels[network.i[tie]] === labels[network.j[tie]] ? -1 : 1));
    return { members: groupByLabel(labels, agents), frustratedCount: frustrated.length };
  });
  const { members, frustratedCount } = findMinBy(candidates, (item) => item.frustratedCount * (agentCount + 1) + item.members.length);
  // With few factions, sorting by first agent instead of by size keeps the layout stable during playback.
  if (members.length > FEW_FACTIONS) members.sort((a, b) => b.length - a.length);
  const order = members.flat();
  const [factionByAgent, rankByAgent] = [[], []];
  members.forEach((group, faction) => group.forEach((agent) => (factionByAgent[agent] = faction)));
  order.forEach((agent, rank) => (rankByAgent[agent] = rank));
  const [neutralCount, positiveCount] = [0, 1].map((sign) => states.filter((state) => state === sign).length);
  return { members, order, factionByAgent, rankByAgent, frustratedCount, neutralCount, positiveCount };
}

/** Return `findFactions` for iteration `t` of the view's run, cached on the run. */
function getFactions(view, t) {
  view.run.factions ??= [];
  return (view.run.factions[t] ??= findFactions(view.network, decodeSigns(view, t).states, view.cell.names.length));
}
