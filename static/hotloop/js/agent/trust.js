// How far to trust a turn's result, in a title and a sentence.

const BY_EVIDENCE = {
  tests: {
    title: "Solved",
    tone: "good",
    reason: "A test of yours failed before this change, and passes now.",
  },
  own_test: {
    title: "Partly tested",
    tone: "warn",
    reason: "Only a test that the agent wrote shows that this works. Read that test too.",
  },
  review: {
    title: "Only reviewed",
    tone: "warn",
    reason: "No test shows that this does what you asked. Read it yourself.",
  },
};
const BY_STATUS = {
  passed: { title: "The tests pass", tone: "good" }, // a run that was stored without evidence
  unverified: BY_EVIDENCE.review,
  answered: { title: "Answered", tone: "plain" },
  incomplete: { title: "Not finished", tone: "bad" },
  failed: { title: "Not finished", tone: "bad" },
  already_passing: { title: "Nothing to fix", tone: "good" },
  no_tests: { title: "No tests", tone: "warn" },
  missing_dependency: { title: "A package is missing", tone: "warn" },
  cancelled: { title: "Stopped", tone: "plain" },
};

/** Returns the `title`, `tone` and perhaps `reason` for a run's status, or its error's code. */
export function trustIn(outcome, evidence) {
  if (outcome === "unverified" && evidence === "tests") {
    return { ...BY_EVIDENCE.tests, title: "Tested, with a doubt", tone: "warn" };
  }
  const shown = bringsChange(outcome) && BY_EVIDENCE[evidence];
  return shown || (BY_STATUS[outcome] ?? { title: "The run failed", tone: "bad" });
}

export const bringsChange = (outcome) => outcome === "passed" || outcome === "unverified";
