// A reporter for node:test. It adds a line of JSON for each test to $HOTLOOP_REPORT.
import { appendFileSync } from "node:fs";
import { inspect } from "node:util";

const write = (fields) => appendFileSync(process.env.HOTLOOP_REPORT, JSON.stringify(fields) + "\n");

function describe(error) {
  const cause = error?.cause ?? error;
  if (typeof cause === "string") return cause;
  const text = cause?.stack ?? inspect(cause);
  return cause?.cause ? `${text}\nCaused by: ${describe(cause)}` : text;
}

export default async function* report(events) {
  const titles = []; // of the test in hand, by depth
  const printed = new Map(); // by file, its standard error
  let file; // of the outermost test, as a helper in another file may define the inner ones
  for await (const { type, data } of events) {
    if (type === "test:stderr") {
      printed.set(data.file, ((printed.get(data.file) ?? "") + data.message).slice(-20000));
    } else if (type === "test:start") {
      titles.splice(data.nesting, Infinity, data.name);
      if (data.nesting === 0) file = data.file;
    } else if (type === "test:pass" || type === "test:fail") {
      const { error, duration_ms: milliseconds, type: kind } = data.details;
      if (data.nesting === 0 && data.file?.endsWith(data.name) && /\.[cm]?[jt]s$/.test(data.name)) {
        // The file stands in for its tests when it declares none, or could not be loaded.
        if (error) write({ file, titles: [], error: printed.get(data.file) || describe(error) });
        else write({ file, titles: [], outcome: "passed", milliseconds });
        continue;
      }
      const own = error && error.failureType !== "subtestsFailed";
      if (kind === "suite" && !own) continue;
      let outcome = error ? "failed" : "passed";
      if (data.todo) outcome = error ? "xfailed" : "skipped";
      if (data.skip) outcome = "skipped";
      write({
        file,
        titles: [...titles.slice(0, data.nesting), data.name],
        outcome,
        milliseconds,
        suite: kind === "suite",
        error: outcome === "failed" ? describe(error) : undefined,
      });
    }
  }
}
