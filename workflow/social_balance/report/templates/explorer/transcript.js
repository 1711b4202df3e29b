/**
 * Render a conversation up to the current iteration, marking the messages that were in the selected tie's prompt.
 * @param {Array<[number, number, number, string]> | undefined} transcript The cell's [run, t, speaker, text] rows.
 */
function renderTranscript(view, transcript) {
  const { cell, network, from, t } = view;
  getElement("conversation").hidden = !cell.isConversation;
  if (!cell.isConversation) return;
  const config = getSourceConfig(view);
  const visibleSpeakers = new Set([from, ...network.j.filter((_, tie) => network.i[tie] === from)]);
  const firstRememberedT = t - (config?.memory ?? t);
  const messages = (transcript ?? []).filter(([run, messageT]) => run === view.runIndex && messageT <= t);
  const isInPrompt = ([, messageT, speaker]) => Boolean(config) && messageT >= firstRememberedT && visibleSpeakers.has(speaker);
  const items = messages.map((message) => {
    const [, messageT, speaker, text] = message;
    const label = config ? ` (“${config.labels[speaker]}”)` : "";
    const heading = createHtml("b", {}, `Iteration ${messageT}, agent ${cell.names[speaker]}${label}: `);
    return createHtml("li", isInPrompt(message) ? { class: "in-prompt" } : {}, heading, text);
  });
  const summary = `Agent ${cell.names[from]} had heard ${messages.filter(isInPrompt).length} of these ${formatCount(messages.length, "message")}`;
  const note = messages.length ? `${summary} when it rated this tie. They are marked.` : "Nobody has spoken yet.";
  setText("transcript-note", transcript ? note : `The transcript is left out of this file. See ${cell.path} in the results folder.`);
  getElement("transcript").replaceChildren(...items);
  getElement("transcript").scrollTop = getElement("transcript").scrollHeight;
}
