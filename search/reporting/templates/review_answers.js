// The reader's answers: kept in the browser as they are given, and saved and loaded as tables.

/** Each answer has a key of its own, so that two windows on one page add to each other's. No key holds an id. */
class Answers {
  #prefix;
  #unkept = new Map();
  #steps = [];

  constructor(page) {
    this.#prefix = `raamil ${page} `;
    this.set("trial", true);
  }

  get forgetful() {
    return this.#unkept.size > 0;
  }

  get(key) {
    try {
      return this.#unkept.has(key) ? this.#unkept.get(key) : JSON.parse(localStorage.getItem(this.#prefix + key));
    } catch {
      return null;
    }
  }

  set(key, value) {
    try {
      if (value) localStorage.setItem(this.#prefix + key, JSON.stringify(value));
      else localStorage.removeItem(this.#prefix + key);
      this.#unkept.delete(key);
    } catch {
      this.#unkept.set(key, value || null);
    }
  }

  /** One step that can be undone. Changes in a row that have the same `run`, such as a note's letters, are one. */
  change(changes, run) {
    const real = changes.filter(([key, value]) => JSON.stringify(this.get(key)) !== JSON.stringify(value || null));
    if (real.length === 0) return;
    const before = real.map(([key]) => [key, this.get(key)]);
    if (!run || this.#steps.at(-1)?.run !== run) this.#steps.push({ before, run });
    this.#write(real);
  }

  /** The keys of the answers that it restored. */
  undo() {
    const before = this.#steps.pop()?.before ?? [];
    this.#write(before);
    return before.map(([key]) => key);
  }

  #write(changes) {
    for (const [key, value] of changes) {
      this.set(key, value);
      this.set(key.endsWith("mark") ? "unsaved marks" : "unsaved diagnoses", true);
    }
  }

  /** An apostrophe keeps a spreadsheet from running a cell as a formula. raamil takes it off again. */
  static download(name, rows) {
    const cell = (text) => `"${(/^'*[=+\-@\t\r]/.test(text) ? `'${text}` : text).replaceAll('"', '""')}"`;
    const content = rows.map((row) => `${row.map(String).map(cell).join(",")}\r\n`);
    const link = document.createElement("a");
    link.href = URL.createObjectURL(new Blob(["\ufeff", ...content], { type: "text/csv" }));
    link.download = name;
    link.click();
  }

  static parse(text) {
    const rows = [[]];
    for (const [, quoted, bare, end] of text.matchAll(/(?:"((?:[^"]|"")*)"|([^,\r\n]*))(,|[\r\n]+|$)/g)) {
      rows.at(-1).push((bare ?? quoted.replaceAll('""', '"')).replace(/^'(?='*[=+\-@\t\r])/, ""));
      if (end !== ",") rows.push([]);
    }
    return rows.filter((row) => row.some(Boolean));
  }
}

window.Answers = Answers;
