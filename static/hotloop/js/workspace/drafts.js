// What was typed and has not reached the server, kept in the browser so that a reload loses nothing.

import { forget, namesUnder, recall, remember } from "../ui/storage.js";

const PAGE = Math.random().toString(36).slice(2); // two tabs must not share a file's draft

export class Drafts {
  #prefix;

  constructor(workspaceId) {
    this.#prefix = `${workspaceId}.draft.`;
  }

  /** Returns whether there was room. */
  keep(draft) {
    return remember(`${this.#prefix}${draft.id}.${PAGE}`, draft);
  }

  drop(id) {
    forget(`${this.#prefix}${id}.${PAGE}`);
  }

  /** Offers each draft of earlier pages to `take`, and forgets those that it took. */
  async recover(take) {
    for (const name of namesUnder(this.#prefix)) {
      const draft = recall(name);
      if (!draft || (await take(draft))) forget(name);
    }
  }
}
