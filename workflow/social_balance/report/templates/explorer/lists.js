// Lists the current iteration's factions, changed ties and answers without a verdict.
const FIRST_PAGE_SIZE = 24;
const NEXT_PAGE_SIZE = 500;
let renderedListsKey;

/** Return elements for the first `pageSize` of `items`, and a button that appends the next page if there is one. */
function paginateItems(items, createItem, pageSize = FIRST_PAGE_SIZE) {
  const elements = items.slice(0, pageSize).map(createItem);
  if (items.length <= pageSize) return elements;
  const moreButton = createHtml("button", { type: "button", class: "more" }, `and ${formatNumber(items.length - pageSize)} more`);
  moreButton.addEventListener("click", () => {
    const nextPage = paginateItems(items.slice(pageSize), createItem, NEXT_PAGE_SIZE);
    moreButton.replaceWith(...nextPage);
    (nextPage[0].querySelector("button") ?? nextPage[0]).focus();
  });
  return [...elements, moreButton];
}

function describeBalance({ factions, network, factionsT, t }) {
  const { members, frustratedCount, neutralCount, positiveCount } = factions;
  const [tieCount, factionCount] = [network.i.length, formatCount(members.length, "faction")];
  const prefix = factionsT === t ? "" : `At iteration ${factionsT}: `;
  const balanceType = positiveCount === tieCount ? "as all friends" : positiveCount ? `in ${factionCount}` : "as all enemies";
  if (!frustratedCount && !neutralCount) return `${prefix}Balanced, ${balanceType}.`;
  const fit = `It fits ${formatNumber(tieCount - frustratedCount - neutralCount)} of the ${formatNumber(tieCount)} ties.`;
  return `${prefix}Not balanced. The best grouping found has ${factionCount}. ${fit}`;
}

function renderFactions(view) {
  const createAgentButton = (agent) => {
    const modelLabel = view.network.models ? createHtml("small", {}, ` ${getModelKey(view, agent)}`) : "";
    return createHtml("button", { type: "button", "data-agent": agent }, formatAgent(view, agent), modelLabel);
  };
  const createFactionRow = ([faction, members]) => {
    const swatch = createHtml("span", { class: "swatch", style: `background: ${getFactionColor(faction)}` }, formatFaction(faction));
    const size = createHtml("small", {}, [formatCount(members.length, "agent"), ...countValues(view, members)].join("; "));
    return createHtml("div", { class: "chips" }, swatch, size, ...paginateItems(members, createAgentButton));
  };
  setText("balance-summary", describeBalance(view));
  setText("attribute-summary", describeGaps(view));
  getElement("frustration-note").hidden = !view.factions.frustratedCount && !view.factions.neutralCount;
  getElement("members").replaceChildren(...paginateItems([...view.factions.members.entries()], createFactionRow, FEW_FACTIONS));
}

function renderChanges(view) {
  const ties = [...view.states.keys()];
  const changedTies = ties.filter(view.hasChanged);
  const unparsedTies = ties.filter((tie) => view.verdicts[tie] === NO_VERDICT);
  const createTieButtons = (listedTies, getDetail) =>
    paginateItems(listedTies, (tie) =>
      createHtml("button", { type: "button", "data-tie": tie }, formatTie(view, tie), createHtml("small", {}, ` ${getDetail(view.states[tie])}`)),
    );
  getElement("changes").hidden = !view.t;
  setText("changed-count", changedTies.length ? `${formatCount(changedTies.length, "tie")} changed.` : "No tie changed.");
  setText("no-verdict-count", unparsedTies.length ? `${formatCount(unparsedTies.length, "answer")} had no verdict.` : "");
  getElement("changed-ties").replaceChildren(...createTieButtons(changedTies, (state) => `now ${SIGN_NAMES[state]}`));
  getElement("no-verdict-ties").replaceChildren(...createTieButtons(unparsedTies, (state) => (state === NO_VERDICT ? "ended the run" : "kept")));
}

/** Render the lists unless their content is unchanged, so that selecting a listed tie keeps the keyboard focus. */
function renderLists(view) {
  const key = [view.cellLabel, view.runIndex, view.t, view.factionsT].join();
  if (key === renderedListsKey) return;
  renderedListsKey = key;
  renderFactions(view);
  renderChanges(view);
}
