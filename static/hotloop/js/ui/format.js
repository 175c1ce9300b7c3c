// How figures are written.

const WHOLE = new Intl.NumberFormat("en", { maximumFractionDigits: 0 });
const MOMENT = new Intl.DateTimeFormat(undefined, { dateStyle: "medium", timeStyle: "short" });

export const whole = (value) => WHOLE.format(value);

/** One decimal below 100, and none from there on. */
export const figure = (value) => (value < 99.95 ? value.toFixed(1) : whole(value));

export const rate = (value) => `${figure(value)} tokens/s`;

export function duration(ms) {
  if (ms < 999.5) return `${ms < 10 ? figure(ms) : whole(ms)} ms`;
  const seconds = Math.round(ms / 1000);
  if (seconds < 60) return `${figure(ms / 1000)} s`;
  return `${Math.floor(seconds / 60)} min ${seconds % 60} s`;
}

export const count = (n, one, many = `${one}s`) => `${whole(n)} ${n === 1 ? one : many}`;

export const moment = (iso) => MOMENT.format(new Date(iso));

/** Rows count from 0, and `end` is the first that is not meant. */
export const lineSpan = (start, end) =>
  end - start > 1 ? `lines ${whole(start + 1)}–${whole(end)}` : `line ${whole(start + 1)}`;

export const baseName = (path) => path.slice(path.lastIndexOf("/") + 1);

export const folderOf = (path) => path.slice(0, path.lastIndexOf("/") + 1);

/** A Markdown code block that nothing in the text can close. */
export function fenced(text, language = "") {
  let fence = "```";
  while (text.includes(fence)) fence += "`";
  return `${fence}${language}\n${text}\n${fence}`;
}
