// Display labels and text formatting.
const NO_VERDICT = 2; // a sentinel after the signs -1, 0 and 1
const SIGN_NAMES = { 1: "positive", 0: "neutral", "-1": "negative", [NO_VERDICT]: "no verdict" };
const SIGN_SYMBOLS = { 1: "+", 0: "0", "-1": "−", [NO_VERDICT]: "?" };
const OUTCOME_LABELS = {
  all_positive: "ended as all friends",
  all_negative: "ended as all enemies",
  structural: "ended in two factions",
  clustering: "ended in three or more factions",
  unbalanced: "ended unbalanced",
  refused: "ended by a refusal",
  cut: "ended by the token limit",
  filtered: "ended by a content filter",
};

const formatNumber = (value) => value.toLocaleString("en");
const formatCount = (count, noun) => `${formatNumber(count)} ${noun}${count === 1 ? "" : "s"}`;
// Between two right-to-left names, a browser would swap the names and leave the arrow as it is.
const RIGHT_TO_LEFT_CHARACTER = /[\u0590-\u08ff\ufb1d-\ufdff\ufe70-\ufefc\u{10800}-\u{10fff}\u{1e800}-\u{1efff}]/u;
const isolateText = (text) => (RIGHT_TO_LEFT_CHARACTER.test(text) ? `\u2068${text}\u2069` : text);
const formatTie = ({ cell, network }, tie) => [network.i[tie], network.j[tie]].map((agent) => isolateText(cell.names[agent])).join(" → ");
const formatRun = ({ waves }, index) => `${index}${waves.length ? `, from wave ${waves[index]}` : ""}`;
const formatFaction = (faction) => (faction < 26 ? String.fromCharCode(65 + faction) : String(faction + 1));

/** Truncate `name` to `maxLength` code points for a drawing. The lists show names in full. */
function truncateName(name, maxLength) {
  const characters = [...name];
  return characters.length > maxLength ? `${characters.slice(0, maxLength - 1).join("")}…` : name;
}
