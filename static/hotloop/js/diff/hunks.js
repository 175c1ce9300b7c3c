// Compares and merges texts by their lines.

import { commonEnds, pairLines } from "./pairs.js";

const provider = new (ace.require("ace/ext/diff").DiffProvider)();
// A long comparison is cut off, and the rest counts as one change, which is coarse but right.
const SEARCH_MS = 100;
const SHORT_LINES = 200; // these are quick, and a busy machine mustn't change their result

/** Each hunk replaces the rows of `before` from `start` up to `end` with its `lines`. */
export function hunks(before, after) {
  const [head, tail] = commonEnds(before, after);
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

/** Like `hunks`, but each edited line is a hunk of its own, apart from lines added beside it. */
export function lineHunks(before, after) {
  return hunks(before, after).flatMap(({ start, end, lines }) => {
    const old = before.slice(start, end);
    const pieces = [];
    const addLine = (i, j) =>
      old[i] !== lines[j] &&
      pieces.push({ start: start + i, end: start + i + 1, lines: [lines[j]] });
    let [i, j] = [0, 0];
    for (const [a, b] of [...pairLines(old, lines), [old.length, lines.length]]) {
      if (a - i === b - j) while (i < a) addLine(i++, j++);
      else pieces.push({ start: start + i, end: start + a, lines: lines.slice(j, b) });
      if (a < old.length) addLine(a, b);
      [i, j] = [a + 1, b + 1];
    }
    return pieces;
  });
}

/**
 * Both sets of changes to `base`. The result has:
 * - `collisions`: the places that both changed, each with the lines `base`, `mine` and `theirs`;
 * - `textFor(choice)`: the text with every other change, and with "mine", "theirs" or "both" at
 *   the collisions. The choice may also be a function that gives a collision's lines;
 * - `text`: that for "both", which has the two versions between git's markers, with their `names`;
 * - `shared`: `base` with only the changes that both have made.
 */
export function merge(base, mine, theirs, names = ["yours", "theirs"]) {
  const parts = partsOf(base, mine, theirs);
  const joined = (linesOf) => parts.flatMap(linesOf).join("\n");
  const marked = (one) =>
    [`<<<<<<< ${names[0]}`, one.mine, "=======", one.theirs, `>>>>>>> ${names[1]}`].flat();
  const textFor = (choice) => {
    const settle = typeof choice === "function" ? choice : (one) => one[choice] ?? marked(one);
    return joined((one) => (one.collides ? settle(one) : (one.mine ?? one.theirs ?? one.base)));
  };
  return {
    collisions: parts.filter((one) => one.collides),
    textFor,
    get text() {
      return textFor("both");
    },
    get shared() {
      return joined((one) => (one.mine && one.theirs && !one.collides ? one.mine : one.base));
    },
  };
}

/** Cuts `base` into runs of lines. Each has `mine` and `theirs` if that side changed it. */
function partsOf(base, ...sides) {
  const lines = base.split("\n");
  const changes = sides
    .flatMap((text, side) => lineHunks(lines, text.split("\n")).map((hunk) => ({ ...hunk, side })))
    .sort((a, b) => a.start - b.start || a.end - b.end);
  const parts = [];
  let row = 0;
  for (const group of overlaps(changes)) {
    if (row < group.start) parts.push({ base: lines.slice(row, group.start) });
    const [mine, theirs] = [0, 1].map((side) => versionOf(lines, group, side));
    const collides = Boolean(mine && theirs) && JSON.stringify(mine) !== JSON.stringify(theirs);
    const part = { base: lines.slice(group.start, group.end), mine, theirs, collides };
    const last = parts.at(-1);
    if (collides && last?.collides) {
      for (const side of ["base", "mine", "theirs"]) last[side] = last[side].concat(part[side]);
    } else {
      parts.push(part);
    }
    row = group.end;
  }
  return [...parts, { base: lines.slice(row) }];
}

/** Gathers the hunks that share a row, or that insert at one place. */
function overlaps(changes) {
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
