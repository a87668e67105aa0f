// The reader's answers: kept in the browser as they are given, and saved as tables.

/** Each answer has a key of its own, so that two windows on one page add to each other's. No key holds an id. */
class Answers {
  #prefix;
  #unkept = new Map();
  #onForgetful;

  constructor(page, onForgetful) {
    this.#prefix = `raamil ${page} `;
    this.#onForgetful = onForgetful;
    this.set("trial", "of storage", "kept");
    this.set("trial", "of storage", "");
  }

  get(patient, question) {
    const key = `${this.#prefix}${patient} ${question}`;
    try {
      return this.#unkept.get(key) ?? localStorage.getItem(key) ?? "";
    } catch {
      return "";
    }
  }

  set(patient, question, answer) {
    const key = `${this.#prefix}${patient} ${question}`;
    try {
      if (answer) localStorage.setItem(key, answer);
      else localStorage.removeItem(key);
      this.#unkept.delete(key);
    } catch {
      this.#unkept.set(key, answer);
      this.#onForgetful();
    }
  }

  get atRisk() {
    return [...this.#unkept].some(([key, answer]) => answer && !key.startsWith(`${this.#prefix}trial`));
  }

  /** An apostrophe keeps a spreadsheet from running a cell as a formula. raamil takes it off again. */
  static download(name, rows) {
    const cell = (text) => `"${(/^'*[=+\-@\t\r]/.test(text) ? `'${text}` : text).replaceAll('"', '""')}"`;
    const content = rows.map((row) => `${row.map(cell).join(",")}\r\n`);
    const link = document.createElement("a");
    link.href = URL.createObjectURL(new Blob(["\ufeff", ...content], { type: "text/csv" }));
    link.download = name;
    link.click();
  }
}

window.Answers = Answers;
