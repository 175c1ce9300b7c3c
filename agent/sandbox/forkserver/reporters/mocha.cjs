// A reporter for Mocha. It adds a line of JSON for each test to $HOTLOOP_REPORT.
const { appendFileSync } = require("fs");

const REPORT = process.env.HOTLOOP_REPORT; // read now, as a test may replace the variables

module.exports = function Reporter(runner) {
  const counts = { passed: 0, failed: 0, skipped: 0 };
  const failures = [];
  const note = (outcome) => (test, thrown) => {
    const error = thrown && String(thrown.stack || thrown.message || thrown);
    const titles = test.titlePath ? test.titlePath() : [test.fullTitle()];
    const file = test.file || (test.parent && test.parent.file);
    const suite = test.type === "hook";
    const fields = { file, titles, outcome, milliseconds: test.duration, suite, error };
    appendFileSync(REPORT, JSON.stringify(fields) + "\n");
    counts[outcome] += 1;
    if (error) failures.push(`${titles.join(" > ")}\n${error}\n`);
  };
  runner.on("pass", note("passed"));
  runner.on("fail", note("failed"));
  runner.on("pending", note("skipped"));
  runner.on("end", () => {
    const summary = Object.keys(counts).map((outcome) => `${counts[outcome]} ${outcome}`);
    console.log([...failures, summary.join(", ")].join("\n"));
  });
};
