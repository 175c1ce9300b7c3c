// Every Node process of a test command loads this first. In one that is Jest, Vitest or Mocha,
// it adds the options that write results to $HOTLOOP_REPORT, whichever script started it.
const fs = require("fs");
const path = require("path");

const REPORT = process.env.HOTLOOP_REPORT;
const own = `${REPORT}.${process.pid}.json`; // a command may run a framework several times
const jest = ["--json", `--outputFile=${own}`];
const OPTIONS = {
  jest,
  "react-scripts": ["--watchAll=false", ...jest],
  vitest: ["--reporter=default", "--reporter=json", `--outputFile.json=${own}`],
  mocha: ["--reporter", path.join(__dirname, "mocha.cjs")],
};

const program = process.argv[1] || "";
const name = path.basename(program).replace(/^_|\.[cm]?js$/g, "");
const isFramework = Object.keys(OPTIONS).includes(name) && program.includes("/node_modules/");
if (REPORT && isFramework && !process.env.HOTLOOP_REPORTING) {
  process.env.HOTLOOP_REPORTING = "1"; // for its workers, and for frameworks that its tests start
  const end = process.argv.indexOf("--", 2);
  process.argv.splice(end < 0 ? process.argv.length : end, 0, ...OPTIONS[name]);
  process.on("exit", () => {
    if (fs.existsSync(own)) fs.appendFileSync(REPORT, `${fs.readFileSync(own, "utf8")}\n`);
  });
}
