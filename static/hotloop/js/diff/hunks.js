// Compares and merges texts by their lines.

const provider = new (ace.require("ace/ext/diff").DiffProvider)();
// A long comparison is cut off, and the rest counts as one change, which is coarse but right.
const SEARCH_MS = 100;
const SHORT_LINES = 200; // these are quick, and a busy machine mustn't change their result

/** Each hunk replaces the rows of `before` from `start` up to `end` with its `lines`. */
export function hunks(before, after) {
  const shorter = Math.min(before.length, after.length);
  let head = 0;
  let tail = 0;
  while (head < shorter && before[head] === after[head]) head++;
  while (head + tail < shorter && before.at(-1 - tail) === after.at(-1 - tail)) tail++;
  const [old, fresh] = [before, after].map((lines) => lines.slice(head, lines.length - tail));
  if (!old.length && !fresh.length) return [];
  if (old.length <= 1 || fresh.length <= 1) {
    return [{ start: head, end: head + old.length, lines: fresh }];
  }
  const maxComputationTimeMs = old.length + fresh.length < SHORT_LINES ? Infinity : SEARCH_MS;
  const chunks = provider.compute(old, fresh, { maxComputationTimeMs });
  return chunks.map((chunk) => ({
    start: head + chunk.old.start.row,
    end: head + chunk.old.end.row,
    lines: fresh.slice(chunk.new.start.row, chunk.new.end.row),
  }));
}

/**
 * Both sets of changes to `base`. Where they collide, `text` has both versions between git's
 * markers, and `conflicts` counts those places.
 */
export function merge(base, mine, theirs, theirName = "theirs") {
  const lines = base.split("\n");
  const changes = [mine, theirs]
    .flatMap((text, side) => hunks(lines, text.split("\n")).map((hunk) => ({ ...hunk, side })))
    .sort((a, b) => a.start - b.start || a.end - b.end);
  const pieces = [];
  let row = 0;
  let conflicts = 0;
  for (const group of collisions(changes)) {
    const [ours, other] = [0, 1].map((side) => versionOf(lines, group, side));
    pieces.push(lines.slice(row, group.start));
    if (ours && other && JSON.stringify(ours) !== JSON.stringify(other)) {
      conflicts++;
      pieces.push("<<<<<<< yours", ours, "=======", other, `>>>>>>> ${theirName}`);
    } else {
      pieces.push(ours ?? other);
    }
    row = group.end;
  }
  return { text: [...pieces, lines.slice(row)].flat().join("\n"), conflicts };
}

/** Gathers the hunks that share a row, or that insert at one place. */
function collisions(changes) {
  const groups = [];
  for (const hunk of changes) {
    const last = groups.at(-1);
    if (last && (hunk.start < last.end || hunk.end === last.start)) {
      last.end = Math.max(last.end, hunk.end);
      last.hunks.push(hunk);
    } else {
      groups.push({ start: hunk.start, end: hunk.end, hunks: [hunk] });
    }
  }
  return groups;
}

/** What one side made of a group's rows, or null if it left them alone. */
function versionOf(lines, group, side) {
  const own = group.hunks.filter((hunk) => hunk.side === side);
  if (!own.length) return null;
  const kept = (at) => lines.slice(own[at - 1]?.end ?? group.start, own[at]?.start ?? group.end);
  return [...own.flatMap((hunk, at) => [...kept(at), ...hunk.lines]), ...kept(own.length)];
}
