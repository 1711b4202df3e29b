// Renders the details of the selected tie: its sign change, and the prompt and answer that caused it.
const FINISH_REASON_NOTES = {
  length: "The answer was cut at the token limit.",
  content_filter: "The provider's content filter stopped the answer.",
  verdict: "The answer was stopped once its verdict was certain.",
};
const DOUBT_NOTES = {
  unclear: "The answer was too unclear to read.",
  "states both signs": "It states both signs, so it is worth a look.",
  "no new tie stated": "It states no new tie, so it is worth a look.",
};

// In this file, `config` is the result of `getSourceConfig`, which is undefined for a rule agent.

function describeSignChange(view, config) {
  const { t, tie } = view;
  const [previous, verdict, state] = [view.previousStates[tie], view.verdicts[tie], view.states[tie]];
  const isSetByEvent = state !== (verdict === NO_VERDICT ? previous : verdict);
  if (!t) return `It starts ${SIGN_NAMES[state]}${isSetByEvent ? ", as an event of the study set it" : ""}. Press Next for the first update.`;
  if (state === NO_VERDICT) return `Before: ${SIGN_NAMES[previous]}. The answer had no verdict, and that ended the run.`;
  const sentences = [`Before: ${SIGN_NAMES[previous]}. Now: ${SIGN_NAMES[state]}.`];
  if (!config) sentences.push("The agent follows a rule, and gets no prompt.");
  if (verdict === NO_VERDICT) sentences.push("The answer had no verdict, so the tie was kept as it was.");
  else if (isSetByEvent) sentences.push(`The agent made it ${SIGN_NAMES[verdict]}.`);
  if (isSetByEvent) sentences.push(`Then an event of the study made it ${SIGN_NAMES[state]}.`);
  return sentences.join(" ");
}

/** Describe both agents: their models in a mix, and their labels in the prompt. */
function describeAgents(view, config) {
  const { cell, network, from, to } = view;
  const sentences = network.models ? [from, to].map((agent) => `Agent ${cell.names[agent]} is played by ${getModelKey(view, agent)}.`) : [];
  sentences.push(...describeValues(view, from), ...describeValues(view, to));
  if (config) {
    sentences.push(
      `Agent ${cell.names[from]} is the one asked.`,
      `The prompts call it “${config.labels[from]}”, and agent ${cell.names[to]} “${config.labels[to]}”.`,
    );
  }
  return sentences.join(" ");
}

/** Describe how `verdict` was parsed. The last argument holds the row's "answers" columns. */
function describeParsing(verdict, config, { read_by: parser, doubt, words: clause, finish_reason: finishReason }) {
  const result = verdict === NO_VERDICT ? "having no verdict" : SIGN_NAMES[verdict];
  const sentenceByParser = {
    grammar: verdict === NO_VERDICT ? "The grammar found no verdict." : `The grammar read it as ${result}${clause ? `, from “${clause}”` : ""}.`,
    judge: `The grammar could not read it. The judge, ${config.judge}, ${doubt === "unclear" ? "gave no reading either" : `read it as ${result}`}.`,
    "follow-up": `The grammar could not read it. Asked for its verdict in a follow-up, the agent replied “${clause}”.`,
    correction: `Corrected: the study's file of corrections reads it as ${result}, whatever the text says.`,
  };
  return [sentenceByParser[parser], DOUBT_NOTES[doubt], FINISH_REASON_NOTES[finishReason]].filter(Boolean).join(" ");
}

/** Name the texts that the page omits for the selected tie, and their cell file row. Return "" if it omits none. */
function describeOmissions(view, { answers, prompts, thinking }) {
  const omitted = [!answers && "the answer", !prompts && "the prompt", !thinking && "any thinking"].filter(Boolean);
  if (!omitted.length) return "";
  return (
    `To stay small enough to mail, this file leaves out ${new Intl.ListFormat("en-GB").format(omitted)}. See ${view.cell.path} ` +
    `in the results folder, at run = ${view.runIndex}, t = ${view.t}, i = ${view.from} and j = ${view.to}.`
  );
}

/** Set the text of a `pre` element, and hide its section if there is none. Unchanged text keeps its scroll position. */
function setTextBlock(id, text) {
  const element = getElement(id);
  if (element.textContent !== (text ?? "")) element.textContent = text ?? "";
  element.parentElement.hidden = !text;
}

function renderAnswer(view, texts) {
  const config = getSourceConfig(view);
  const wasPrompted = Boolean(config) && view.t > 0;
  const { answers, prompts, thinking } = wasPrompted ? texts : {};
  setText("tie-title", `${formatTie(view, view.tie)}, iteration ${view.t}`);
  setText("sign-change", describeSignChange(view, config));
  setText("agents-note", describeAgents(view, config));
  setText("parsing-note", answers ? describeParsing(view.verdicts[view.tie], config, answers) : "");
  const omissions = wasPrompted ? describeOmissions(view, texts) : "";
  setText("omission-note", omissions);
  setTextBlock("omission-command", omissions && `social-balance answer results/${view.cell.path} ${view.runIndex} ${view.t} ${view.from} ${view.to}`);
  setTextBlock("answer", answers && (answers.answer || "(The answer is empty.)"));
  setTextBlock("thinking-text", thinking?.thinking);
  setTextBlock("system", prompts?.system);
  setTextBlock("prompt", prompts?.prompt);
}
