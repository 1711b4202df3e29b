// Decodes the blobs that social_balance.report.explorer embeds in the page.
const blobsByKey = Map.groupBy(root.querySelectorAll("[data-cell]"), ({ dataset }) => `${dataset.cell} ${dataset.part}`);

const MAX_CACHED_BLOBS = 12;
const blobCache = new Map(); // an LRU cache of promises; the most recently used entry is last

function decodeBlob(blob) {
  const bytes = Uint8Array.from(atob(blob.textContent), (character) => character.charCodeAt(0));
  return new Response(new Blob([bytes]).stream().pipeThrough(new DecompressionStream("gzip"))).json();
}

/** Return a promise of the decoded JSON of `blob`, from the cache if possible. */
function loadBlob(blob) {
  const data = blobCache.get(blob) ?? decodeBlob(blob);
  blobCache.delete(blob);
  blobCache.set(blob, data);
  if (blobCache.size > MAX_CACHED_BLOBS) blobCache.delete(blobCache.keys().next().value);
  return data;
}

/** Load a part that is stored as a single blob. Return undefined if the page omits it. */
async function loadPart(cellLabel, part) {
  const [blob] = blobsByKey.get(`${cellLabel} ${part}`) ?? [];
  return blob && loadBlob(blob);
}

/** Return the text at `offset` in a dictionary-encoded column. See `_encode_column` for the format. */
function decodeText(column, offset) {
  const index = column.indices[offset];
  if (!column.lines) return column.values[index];
  const lineIndices = column.lines.indices.slice(column.offsets[index], column.offsets[index + 1]);
  return lineIndices.map((lineIndex) => column.lines.values[lineIndex]).join("\n");
}

/** Load the columns of `part` at one cell file `row`. Return undefined if the page omits that row. */
async function loadRow(cellLabel, part, row) {
  const blob = blobsByKey.get(`${cellLabel} ${part}`)?.findLast(({ dataset }) => Number(dataset.firstRow) <= row);
  if (!blob) return undefined;
  const columns = Object.entries(await loadBlob(blob));
  const offset = row - Number(blob.dataset.firstRow);
  if (offset >= columns[0][1].indices.length) return undefined;
  return Object.fromEntries(columns.map(([name, column]) => [name, decodeText(column, offset)]));
}

/** Load every text part of one cell file `row`, and the cell's transcript. Omitted parts are undefined. */
async function loadTexts(cellLabel, row) {
  const [answers, prompts, thinking, transcript] = await Promise.all([
    loadRow(cellLabel, "answers", row).then(async (columns) => columns ?? (await loadPart(cellLabel, "stop_answers"))?.[row]),
    loadRow(cellLabel, "prompts", row),
    loadRow(cellLabel, "thinking", row),
    loadPart(cellLabel, "transcript"),
  ]);
  return { answers, prompts, thinking, transcript };
}

/** Return the cell file row of `tie` at iteration `t` of the view's run. */
const getRowIndex = ({ run, network }, t, tie) => run.firstRow + t * network.i.length + tie;

/** Return each tie's verdict and state at iteration `t`. A tie whose answer stopped the run has the state NO_VERDICT. */
function decodeSigns(view, t) {
  const digits = Int8Array.from(view.network.i, (_, tie) => parseInt(view.cell.encodedSigns[getRowIndex(view, t, tie)], 16));
  return { verdicts: digits.map((digit) => (digit >> 2) - 1), states: digits.map((digit) => (digit & 3) - 1) };
}

/** Return the key of the model that answers for `agent` at the view's iteration. */
const getModelKey = ({ cell, network, t }, agent) => network.models?.[t][agent] ?? cell.model;

/** Return the labels, judge and memory of the selected tie's source agent, or undefined for a rule agent. */
const getSourceConfig = (view) => view.cell.modelConfigs[getModelKey(view, view.from)];
