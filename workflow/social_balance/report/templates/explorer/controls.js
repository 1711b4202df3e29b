// The entry point: event handlers update the selection, and each selection is resolved into a view and rendered.
const PLAYBACK_INTERVAL_MS = 1000; // per iteration
const STOP_SELECTION = { t: undefined, from: undefined, to: undefined }; // resolves to the answer that stopped the run
let selection = {};
let view;
let playbackTimer;
let linkId; // identifies the link that was opened last; the history entries that follow from it share one view

function renderControls() {
  const { cell, network, run, t } = view;
  getElement("setting").value = view.setting;
  setOptions("seed", view.seeds.map((seed) => [seed, seed]), view.seed);
  setOptions("run", cell.runs.map(({ outcome }, index) => [index, `${formatRun(cell, index)}: ${OUTCOME_LABELS[outcome]}`]), view.runIndex);
  setOptions("agent", [...new Set(network.i)].map((agent) => [agent, cell.names[agent]]), view.from);
  const outgoingTies = [...network.i.keys()].filter((tie) => network.i[tie] === view.from);
  setOptions("tie", outgoingTies.map((tie) => [tie, cell.names[network.j[tie]]]), view.tie);
  Object.assign(getElement("t"), { max: run.lastT, value: t });
  getElement("picture").value = view.picture;
  getElement("single-agent").checked = view.isSingleAgent;
  getElement("final-factions").checked = view.grouping === "end";
  const iterationLabel = `Iteration ${t} of ${cell.iterations}${t === run.lastT ? `: ${OUTCOME_LABELS[run.outcome]}` : ""}`;
  setText("iteration-label", iterationLabel);
  setText("print-caption", `${getElement("setting").selectedOptions[0].text}; seed ${view.seed}; run ${formatRun(cell, view.runIndex)}. ${iterationLabel}.`);
  setText("event-note", view.events.length ? `${t ? "Event after this iteration's answers" : "Event at the start"}: ${view.events.map(({ text }) => text).join(" ")}` : "");
  getElement("show-stop").hidden = run.stopRow === null || run.stopRow === getRowIndex(view, t, view.tie);
}

function renderPicture() {
  getElement("pictures").dataset.picture = view.picture;
  setText("picture-note", view.picture === "circle" ? drawCircle(view) : drawMatrix(view));
}

/** Load and render `newSelection`. Return false, without rendering, if another selection replaced it while loading. */
async function renderSelection(newSelection) {
  selection = newSelection;
  root.ariaBusy = true;
  const newView = await resolveView(newSelection);
  const texts = await loadTexts(newView.cellLabel, getRowIndex(newView, newView.t, newView.tie));
  if (selection !== newSelection) return false;
  view = newView;
  renderControls();
  renderPicture();
  renderLists(view);
  renderAnswer(view, texts);
  renderTranscript(view, texts.transcript);
  root.ariaBusy = false;
  return true;
}

/** Merge `changes` into the selection, render it, and store the view in the URL. */
async function updateSelection(changes) {
  setText("link-note", "");
  if (await renderSelection({ ...selection, ...changes })) history.replaceState({ linkId }, "", formatUrlHash(view));
}

const getEndpoints = (tie) => ({ from: view.network.i[tie], to: view.network.j[tie] });
const selectIteration = (t) => updateSelection({ t: Math.max(0, Math.min(t, view.run.lastT)), ...(view.isAtStop && getEndpoints(view.tie)) });
const stepIteration = (delta) => selectIteration(Math.min(parseIndex(selection.t) ?? view.t, view.run.lastT) + delta);
const selectTie = (tie, changes) => updateSelection({ t: view.t, ...getEndpoints(tie), ...changes });

/** Return the tie from `agent` to the current target, or else any tie from `agent`, or else any tie to it. */
function findAgentTie(agent) {
  const { i, j } = view.network;
  return findMinBy(i.keys(), (tie) => (i[tie] === agent ? Number(j[tie] !== view.to) : j[tie] === agent ? 2 : Infinity));
}

/** Select a clicked agent or tie. Clicking an agent shows only its ties, and clicking it again shows all ties. */
async function selectTarget({ agent, tie }) {
  if (agent !== undefined) return selectTie(findAgentTie(agent), { ties: view.isSingleAgent && agent === view.from ? "all" : "agent" });
  if (tie === undefined) return;
  await selectTie(tie);
  getElement("verdict").scrollIntoView({ block: "nearest" });
}

/** Select the nearest tie in the key's direction: left and right change the target, up and down the source agent. */
function handleArrowKey(event) {
  const [rowStep, columnStep] = { ArrowUp: [-1, 0], ArrowDown: [1, 0], ArrowLeft: [0, -1], ArrowRight: [0, 1] }[event.key] ?? [];
  if (rowStep === undefined || event.altKey || event.metaKey) return;
  event.preventDefault();
  const { rankByAgent, order } = view.factions;
  const nearestTie = findMinBy(view.states.keys(), (tie) => {
    const rowOffset = rankByAgent[view.network.i[tie]] - rankByAgent[view.from];
    const columnOffset = rankByAgent[view.network.j[tie]] - rankByAgent[view.to];
    const isInDirection = rowStep ? rowOffset * rowStep > 0 : rowOffset === 0 && columnOffset * columnStep > 0;
    return isInDirection ? Math.abs(rowOffset) * order.length + Math.abs(columnOffset) : Infinity;
  });
  if (nearestTie !== undefined) selectTie(nearestTie);
}

function stopPlayback() {
  clearInterval(playbackTimer);
  playbackTimer = undefined;
  setText("play", "Play");
}

function startPlayback() {
  if (view.t === view.run.lastT) selectIteration(0);
  setText("play", "Pause");
  playbackTimer = setInterval(async () => {
    await stepIteration(1);
    if (view.t === view.run.lastT) stopPlayback();
  }, PLAYBACK_INTERVAL_MS);
}

/** Scroll to a section and focus it, so that the next Tab continues there. A fragment with a query does neither. */
function revealSection(id) {
  const section = document.getElementById(id);
  if (!section) return;
  section.tabIndex = -1;
  section.focus({ preventScroll: true });
  section.scrollIntoView();
}

/** Render the selection of a newly opened link. Section links and Back keep the current view, and add it to the URL. */
async function restoreFromUrl() {
  const { section, urlSelection } = parseUrlHash();
  if (view && (!urlSelection || history.state?.linkId === linkId)) {
    const hasSelection = Object.keys(selection).length > 0;
    if (hasSelection) history.replaceState({ linkId }, "", formatUrlHash(view, section));
    if (urlSelection) revealSection(section);
    return;
  }
  linkId = history.state?.linkId ?? Math.random();
  history.replaceState({ linkId }, "");
  await renderSelection(urlSelection ?? {});
  setText("link-note", describeMissingSelection(selection, view));
  if (urlSelection) revealSection(section);
}

/** Call `handler(target, event)` on events of element `id`, once the first view has loaded. */
const addHandler = (id, type, handler) => getElement(id).addEventListener(type, (event) => view && handler(event.target, event));

addHandler("setting", "change", ({ value }) => updateSelection({ setting: value }));
addHandler("seed", "change", ({ value }) => updateSelection({ seed: value }));
addHandler("run", "change", ({ value }) => updateSelection({ run: value, ...(view.cell.runs[value].stopRow !== null && STOP_SELECTION) }));
addHandler("show-stop", "click", () => updateSelection(STOP_SELECTION));
addHandler("t", "input", ({ value }) => selectIteration(Number(value)));
addHandler("back", "click", () => stepIteration(-1));
addHandler("next", "click", () => stepIteration(1));
addHandler("play", "click", () => (playbackTimer ? stopPlayback() : startPlayback()));
addHandler("picture", "change", ({ value }) => updateSelection({ picture: value }));
addHandler("single-agent", "change", ({ checked }) => updateSelection({ ties: checked ? "agent" : "all" }));
addHandler("final-factions", "change", ({ checked }) => updateSelection({ grouping: checked ? "end" : "now" }));
addHandler("agent", "change", ({ value }) => selectTie(findAgentTie(Number(value))));
addHandler("tie", "change", ({ value }) => selectTie(Number(value)));
addHandler("network", "click", (_, event) => selectTarget(findCircleTarget(event)));
addHandler("matrix", "click", (_, event) => selectTarget(findMatrixTarget(view, event)));
addHandler("pictures", "keydown", (_, event) => handleArrowKey(event));
addHandler("lists", "click", (target) => {
  const { agent, tie } = target.closest("button")?.dataset ?? {};
  selectTarget({ agent: parseIndex(agent), tie: parseIndex(tie) });
});
addEventListener("resize", () => view && renderPicture());
addEventListener("hashchange", restoreFromUrl);
restoreFromUrl();
