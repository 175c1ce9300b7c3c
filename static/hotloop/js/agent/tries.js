// Tells which of a turn's tries at the code were kept, and which were thrown away.

const TOOL_CALL = "the next step"; // the place of a reply that is a call, and so has no rivals

export class Tries {
  #seen = new Set(); // the numbers of the replies that were shown
  #tries = new Map(); // by a reply's number, its `entry`, its `rivals` and its `diffs`
  #round = 0; // tries at one place with only tests between them are rivals, and one at most is kept
  #lastAttempt = 0;

  sawReply(attempt) {
    this.#seen.add(attempt);
  }

  /** `entry` shows the step, if that is an edit. */
  sawStep({ phase, ok, attempt, tokens, diff }, entry) {
    this.#lastAttempt = attempt;
    if (phase !== "edit" && phase !== "test") this.#round++;
    if (phase !== "edit") return;
    if (!this.#tries.has(attempt) && (tokens || !ok)) {
      const rivals = entry.place === TOOL_CALL ? attempt : `${this.#round} ${entry.place}`;
      this.#tries.set(attempt, { entry, rivals, diffs: [] });
    }
    if (ok) this.#tries.get(attempt)?.diffs.push(diff);
  }

  /**
   * Judges the tries by the change that the turn brought, which is "" if it brought none. Returns
   * how many were `made`, the entries of those that were `thrown` away, and how many more were
   * written `ahead` of a search's tests, and dropped unseen.
   */
  settle(change, { status, stats }) {
    const [added, removed] = ["+", "-"].map((sign) => new Set(linesOf(change, sign)));
    const isInChange = (diff) => {
      const lines = linesOf(diff, "+");
      if (lines.length) return lines.every((line) => added.has(line));
      return linesOf(diff, "-").every((line) => removed.has(line));
    };
    const tries = [...this.#tries.values()];
    const fitting = change ? tries.filter(({ diffs }) => diffs.some(isInChange)) : [];
    const kept = new Set(new Map(fitting.map((one) => [one.rivals, one])).values());
    const thrown = tries.filter((one) => !kept.has(one)).map(({ entry }) => entry);
    // A reply that was stopped before its first token is unseen too, but was not written.
    const written = status === "cancelled" || !stats ? this.#lastAttempt : stats.attempts;
    const seen = [...this.#seen].filter((attempt) => attempt <= written).length;
    const ahead = tries.length ? Math.max(0, written - seen) : 0;
    return { made: tries.length, thrown, ahead };
  }
}

/** The lines that a diff adds or removes, in ASCII alone, as a change keeps its file's encoding. */
function linesOf(diff, sign) {
  const header = `${sign.repeat(3)} `;
  return diff
    .split("\n")
    .filter((line) => line.startsWith(sign) && !line.startsWith(header))
    .map((line) => line.slice(1).replace(/[^!-~]/g, ""))
    .filter(Boolean);
}
