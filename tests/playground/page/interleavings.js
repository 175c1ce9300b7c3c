// Two buffers of one file and an agent, with a server in memory whose answers come late or never.
// Every edit adds a word of its own. Resolves to a line for each seed in which a word went wrongly.
async (seeds) => {
  const { Buffer } = await importModule("workspace/buffer.js");
  const { merge } = await importModule("diff/hunks.js");
  const { rewrite } = await importModule("editor/rewrite.js");
  const wordsOf = (text) => new Set(`${text}`.match(/w\d+w/g));
  const without = (words, ...sets) => [...words].filter((one) => !sets.some((s) => s.has(one)));
  const realFetch = fetch;

  async function run(seed) {
    let state = seed * 7919 + 1;
    const pick = (n) => (state = (state * 48271) % 2147483647) % n;
    const file = { id: 1, path: "a.txt", version: 1 };
    let stored = "def f():\n    pass\n\nlast = 1\n";
    const steps = []; // each brings a request to the server, or an answer back
    let isFlaky = true;
    const serve = ({ method, body }) => {
      if (method === "GET") return { text: stored, version: file.version };
      const save = JSON.parse(body);
      if (save.version !== file.version) return { code: "changed" };
      [stored, file.version] = [save.text, file.version + 1];
      return { ...file };
    };
    window.fetch = (url, options) =>
      !url.endsWith("in-memory")
        ? realFetch(url, options)
        : new Promise((resolve, reject) => {
            const step = (go) => steps.push(() => (isFlaky && !pick(5) ? reject() : go()));
            step(() => {
              const answer = serve(options);
              step(() => resolve({ ok: !answer.code, json: async () => answer }));
            });
          });
    const drafts = { keep: () => true, drop() {} };
    const tabs = [0, 1].map(() => ({
      buffer: new Buffer({ ...file }, { text: stored, version: 1 }, "in-memory", drafts),
      own: new Set(), // the words that its undo may take back
    }));
    const [written, givenUp] = [new Set(), new Set()];

    function edit({ buffer, own }, word) {
      const { session } = buffer;
      const row = pick(session.getLength());
      const before = wordsOf(buffer.text);
      const kind = pick(8);
      session.markUndoGroup();
      if (kind < 4) session.insert({ row, column: Infinity }, (kind % 2 ? " " : "\n") + word);
      else if (kind === 4) session.doc.removeFullLines(row, row);
      else session.getUndoManager()[kind === 5 ? "redo" : "undo"](session);
      const after = wordsOf(buffer.text);
      const gone = without(before, after);
      if (kind > 4 && without(gone, own, givenUp).length) throw new Error(`undo took ${gone}`);
      for (const one of gone) givenUp.add(one);
      for (const one of without(after, before)) (own.add(one), written.add(one));
    }

    /** Picks a side for a merge's collisions, and gives up the other side's words there. */
    function decide({ collisions }, own) {
      const choice = ["mine", "theirs", "both"][pick(3)];
      const [mine, theirs] = ["mine", "theirs"].map((s) => wordsOf(collisions.map((c) => c[s])));
      const dropped = { mine: without(theirs, mine), theirs: without(mine, theirs), both: [] };
      for (const one of dropped[choice]) givenUp.add(one);
      for (const one of [...mine, ...theirs]) own.add(one);
      return choice;
    }

    const choose = ({ buffer, own }) =>
      buffer.theirs && buffer.resolve(decide(buffer.merged(), own));

    let runBase = stored;
    /** Accepts a run's change, which as in the page needs a buffer that is saved and current. */
    function accept({ buffer, own }, word) {
      if (buffer.state !== "saved" || buffer.text !== stored) return;
      const lines = runBase.split("\n");
      lines[pick(lines.length)] += (pick(2) ? " " : "\n") + word;
      const merged = merge(runBase, buffer.text, lines.join("\n"));
      rewrite(buffer.session, merged.textFor(decide(merged, own)));
      (written.add(word), own.add(word));
      runBase = stored;
    }

    const sync = ({ buffer }) => (buffer.update({ ...file }), buffer.sync());
    const deliver = () => steps.splice(pick(steps.length || 1), 1)[0]?.();
    const rest = async () => {
      for (let turn = 0; turn < 50; turn++) await null; // no timer fires, as no task ends
    };
    try {
      for (let n = 0; n < 120; n++) {
        const actions = [edit, edit, sync, deliver, deliver, deliver, deliver, choose, accept];
        actions[pick(actions.length)](tabs[pick(2)], `w${n}w`);
        await rest();
      }
      isFlaky = false;
      const agree = ({ buffer }) => buffer.state === "saved" && buffer.text === stored;
      for (let round = 0; steps.length || !tabs.every(agree); round++) {
        if (round > 20) throw new Error("the tabs never agree");
        for (const tab of tabs) {
          (choose(tab), sync(tab));
          for (await rest(); steps.length; await rest()) deliver();
        }
      }
      const lost = without(written, givenUp, wordsOf(stored));
      if (lost.length) throw new Error(`${lost} went`);
    } finally {
      for (const { buffer } of tabs) (buffer.close(), buffer.session.destroy());
    }
  }

  const failures = [];
  for (const seed of seeds) await run(seed).catch((error) => failures.push(`${seed}: ${error}`));
  window.fetch = realFetch;
  return failures;
};
