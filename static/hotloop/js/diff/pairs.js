// Tells which of some new lines are edits of which old ones.

const LEAST_SHARED = 0.5; // of the shorter line
const MOST_COMPARISONS = 10_000;

/** How many items two strings or arrays share at their start, and how many more at their end. */
export function commonEnds(a, b) {
  const shorter = Math.min(a.length, b.length);
  let [head, tail] = [0, 0];
  while (head < shorter && a[head] === b[head]) head++;
  while (head + tail < shorter && a[a.length - 1 - tail] === b[b.length - 1 - tail]) tail++;
  return [head, tail];
}

/** The indexes in `old` and in `fresh` of the lines that are most alike, as pairs in order. */
export function pairLines(old, fresh) {
  if (old.length * fresh.length > MOST_COMPARISONS) return [];
  const [left, right] = [old, fresh].map((lines) => lines.map((line) => line.trim()));
  // best[i][j] is the highest sum of likenesses that the lines from i and from j on can reach.
  const best = Array.from({ length: old.length + 1 }, () => new Float64Array(fresh.length + 1));
  for (let i = old.length - 1; i >= 0; i--) {
    for (let j = fresh.length - 1; j >= 0; j--) {
      const paired = likeness(left[i], right[j]) + best[i + 1][j + 1];
      best[i][j] = Math.max(paired, best[i + 1][j], best[i][j + 1]);
    }
  }
  const pairs = [];
  for (let [i, j] = [0, 0]; i < old.length && j < fresh.length;) {
    if (best[i][j] === best[i + 1][j]) i++;
    else if (best[i][j] === best[i][j + 1]) j++;
    else pairs.push([i++, j++]);
  }
  return pairs;
}

/** 0 for unrelated lines. A line that was only added to counts for almost as much as its twin. */
function likeness(a, b) {
  if (!a || !b) return a === b ? 0.1 : 0;
  const [head, tail] = commonEnds(a, b);
  const share = (head + tail) / Math.min(a.length, b.length);
  return share < LEAST_SHARED ? 0 : share + (0.1 * (head + tail)) / Math.max(a.length, b.length);
}
