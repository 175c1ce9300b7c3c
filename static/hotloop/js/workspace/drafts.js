// What was typed and has not reached the server, kept in the browser so that a reload loses nothing.

import { commonEnds } from "../diff/pairs.js";
import { forget, keepOverReload, namesUnder, recall, remember } from "../ui/storage.js";

const randomId = () => Math.random().toString(36).slice(2);
const PAGE = randomId(); // two tabs must not share a file's draft
const TAB = keepOverReload("tab", randomId());

// A page holds this lock while it is open, which tells other tabs to leave its drafts alone.
const lockOf = (page) => `hotloop.page.${page}`;
navigator.locks?.request(lockOf(PAGE), () => new Promise(() => {}));

export class Drafts {
  #prefix;

  constructor(workspaceId) {
    this.#prefix = `${workspaceId}.draft.`;
  }

  /** Returns whether there was room. */
  keep(draft) {
    const [sent, text] = [draft.sent, draft.text].map((one) => one && shortened(one, draft.base));
    const stored = { ...draft, sent, text, tab: TAB, time: Date.now() };
    return remember(`${this.#prefix}${draft.id}.${PAGE}`, stored);
  }

  drop(id) {
    forget(`${this.#prefix}${id}.${PAGE}`);
  }

  /**
   * Offers the drafts of closed pages to `take`, and forgets those that it took. A draft whose
   * page is still open is offered when that closes. Another tab's has `closedTab`, with its `time`.
   */
  async recover(take) {
    for (const name of namesUnder(this.#prefix)) {
      const page = name.split(".").at(-1);
      if (page === PAGE) continue;
      const offer = async () => {
        const draft = recall(name);
        if (draft && draft.tab !== TAB) draft.closedTab ??= { time: draft.time };
        if (!draft || (await take(restored(draft)))) forget(name);
        return true;
      };
      if (!navigator.locks) {
        await offer(); // a page that another machine serves over plain HTTP has no locks
        continue;
      }
      // This tab's earlier page is gone, though its lock may take a moment to follow.
      const options = { ifAvailable: recall(name)?.tab !== TAB };
      if (!(await navigator.locks.request(lockOf(page), options, (lock) => lock && offer()))) {
        navigator.locks.request(lockOf(page), offer);
      }
    }
  }
}

/** A text as what it doesn't share with `base`, since storing a large file holds up the typing. */
function shortened(text, base) {
  const [head, tail] = commonEnds(base, text);
  return { head, middle: text.slice(head, text.length - tail), tail };
}

/** A stored draft with its texts whole. An earlier release's has them so already. */
function restored(draft) {
  const { base } = draft;
  const whole = (one) =>
    one?.middle === undefined
      ? one
      : base.slice(0, one.head) + one.middle + base.slice(base.length - one.tail);
  return { ...draft, sent: whole(draft.sent), text: whole(draft.text) };
}
