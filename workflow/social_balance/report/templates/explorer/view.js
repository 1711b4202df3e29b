// Resolves a selection, which holds the user's choices, into a view, which holds valid values and the data to render.
// The selection is kept separately, so that visiting a smaller network or a shorter run does not discard a choice.
const MAX_DEFAULT_CIRCLE_AGENTS = 20; // with more agents, the default picture is the matrix
const seedsBySetting = new Map([...getElement("setting").options].map((option) => [option.value, option.dataset.seeds.split(" ")]));

/** Parse a non-negative integer, or return undefined. */
const parseIndex = (text) => (/^\d+$/.test(text ?? "") ? Number(text) : undefined);

/** Return the iteration and tie to show. A run that stopped early defaults to the answer that stopped it. */
function resolvePosition(run, network, selection) {
  const [t, from, to] = [selection.t, selection.from, selection.to].map(parseIndex);
  const selectedTie = network.i.findIndex((agent, tie) => agent === from && network.j[tie] === to);
  if (run.stopRow !== null && (t > run.lastT || (selectedTie < 0 && (t ?? run.lastT) === run.lastT))) {
    return { t: run.lastT, tie: (run.stopRow - run.firstRow) % network.i.length, isAtStop: true };
  }
  return { t: Math.min(t ?? 0, run.lastT), tie: selectedTie >= 0 ? selectedTie : Math.max(network.i.indexOf(from), 0) };
}

/** Load the view for `selection`, replacing each missing or invalid value with its default. */
async function resolveView(selection) {
  const setting = seedsBySetting.has(selection.setting) ? selection.setting : seedsBySetting.keys().next().value;
  const seeds = seedsBySetting.get(setting);
  const seed = seeds.includes(selection.seed) ? selection.seed : seeds[0];
  const cellLabel = `${setting}/${seed}`;
  const cell = await loadPart(cellLabel, "signs");
  const runIndex = parseIndex(selection.run) < cell.runs.length ? parseIndex(selection.run) : 0;
  const run = cell.runs[runIndex];
  const network = cell.networks[run.network];
  const position = { setting, seeds, seed, cellLabel, cell, runIndex, run, network, ...resolvePosition(run, network, selection) };

  const { t } = position;
  const { verdicts, states } = decodeSigns(position, t);
  const previousStates = t ? decodeSigns(position, t - 1).states : states;
  const [from, to] = [network.i[position.tie], network.j[position.tie]];
  const lastCompleteT = run.lastT - (run.stopRow === null ? 0 : 1);
  const factionsT = selection.grouping === "end" ? lastCompleteT : Math.min(t, lastCompleteT);
  const factions = getFactions(position, factionsT);
  const defaultPicture = factions.order.length > MAX_DEFAULT_CIRCLE_AGENTS ? "matrix" : "circle";
  return {
    ...position,
    ...{ verdicts, states, previousStates, from, to, factionsT, factions },
    attributes: getAttributes(cell, t),
    events: t <= lastCompleteT ? cell.events.filter((event) => event.t === t) : [], // a stopped run skips its events
    picture: ["circle", "matrix"].includes(selection.picture) ? selection.picture : defaultPicture,
    grouping: selection.grouping === "end" ? "end" : "now",
    isSingleAgent: selection.ties === "agent", // show only the ties of agent `from`
    hasChanged: (tie) => states[tie] !== previousStates[tie] && states[tie] !== NO_VERDICT,
    touchesSource: (tie) => network.i[tie] === from || network.j[tie] === from,
    getSymbol: (tie) => SIGN_SYMBOLS[verdicts[tie] === NO_VERDICT ? NO_VERDICT : states[tie]],
  };
}

/** Say what a link's `selection` names that the page lacks, and what `view` shows instead. Return "" if it lacks nothing. */
function describeMissingSelection(selection, view) {
  const shown = { setting: view.setting, seed: view.seed, run: String(view.runIndex) };
  const key = Object.keys(shown).find((name) => selection[name] !== undefined && selection[name] !== shown[name]);
  if (!key) return "";
  const missing = `the ${key} “${truncateName(selection[key], 200)}”${key === "setting" ? "" : ` of ${view.setting}`}`;
  return `This file does not have ${missing}, which the link names. What follows is another run: ${view.setting}, seed ${view.seed}, run ${view.runIndex}.`;
}

/** Return the URL fragment that restores a view and scrolls to the element with the id `section`. */
function formatUrlHash({ setting, seed, runIndex, t, from, to, picture, grouping, isSingleAgent }, section = "explorer") {
  const selection = { setting, seed, run: runIndex, t, from, to, picture, grouping, ties: isSingleAgent ? "agent" : "all" };
  return `#${section}?${new URLSearchParams(selection).toString().replaceAll("%2F", "/")}`;
}

/** Return the section in the URL fragment, and its selection, which is undefined if it has none. */
function parseUrlHash() {
  const [section, query] = location.hash.slice(1).split("?");
  return { section, urlSelection: query ? Object.fromEntries(new URLSearchParams(query)) : undefined };
}
