// A cell's code, its script, and the way back from a place in the script to one in the code.
"use strict";

const acorn = require("acorn");
const { Script } = require("./script");
const { transpile } = require("./typescript");

/** @typedef {{ line: number, column: number }} Place lines count from 1, and columns from 0 */

const LINE_BREAK = /\r\n?|[\n\u2028\u2029]/g;

/**
 * All that have run, by name, since their functions may still throw.
 * @type {Map<string, Cell>}
 */
const cells = new Map();

class Cell {
  /** @type {import("module").SourceMap | undefined} */
  #map;

  /**
   * Throws a SyntaxError whose stack shows the place.
   * @param {string} code
   * @param {number} number
   * @param {boolean} isTypeScript
   */
  constructor(code, number, isTypeScript) {
    this.name = `cell-${number}`;
    this.code = this.javascript = code.replace(/^\uFEFF/, "");
    try {
      this.script = isTypeScript ? this.#fromTypeScript(number) : this.#fromJavaScript(number);
    } catch (error) {
      const { message, pos } = /** @type {SyntaxError & { pos?: number }} */ (error);
      if (pos === undefined) throw error;
      // acorn ends its message with a place, which may be in the compiler's output.
      throw this.blame(new SyntaxError(message.replace(/ \(\d+:\d+\)$/, "")), this.placeOf(pos));
    }
    cells.set(this.name, this);
  }

  get hadTypes() {
    return this.#map !== undefined;
  }

  /** @param {number} number */
  #fromTypeScript(number) {
    const { text, map, enums } = transpile(this.code, "cell");
    [this.javascript, this.#map] = [text, map];
    const script = new Script(text, number);
    for (const name of enums) if (script.declared.has(name)) script.declared.set(name, "enum");
    return script;
  }

  /**
   * As on E2B, a JavaScript cell may have types. The compiler also lowers syntax that Node lacks.
   * @param {number} number
   */
  #fromJavaScript(number) {
    try {
      return new Script(this.code, number);
    } catch (error) {
      try {
        return this.#fromTypeScript(number);
      } catch {
        [this.javascript, this.#map] = [this.code, undefined];
        throw error;
      }
    }
  }

  /**
   * @param {number} offset in its JavaScript
   * @returns {Place} in its code
   */
  placeOf(offset) {
    const place = acorn.getLineInfo(this.javascript, offset);
    const entry = this.#map?.findEntry(place.line - 1, place.column);
    return entry && "originalLine" in entry
      ? { line: entry.originalLine + 1, column: entry.originalColumn }
      : place;
  }

  /** @param {Place} place in its script */
  origin({ line, column }) {
    const before = [...this.script.text.matchAll(LINE_BREAK)][line - 2];
    return this.placeOf(
      this.script.origin((before ? before.index + before[0].length : 0) + column),
    );
  }

  /** @param {Place} place */
  describe({ line, column }) {
    return `${this.name}:${line}:${column + 1}`;
  }

  /**
   * Gives an error that arose before the cell ran the line to blame, in place of our own frames.
   * @type {(error: Error, place: Place) => Error}
   */
  blame(error, place) {
    const line = this.code.split(LINE_BREAK)[place.line - 1] ?? "";
    const start = Math.max(0, place.column - 100);
    const excerpt = `${line.slice(start, start + 200)}\n${" ".repeat(place.column - start)}^`;
    error.stack = `${error.name}: ${error.message}\n    at ${this.describe(place)}\n\n${excerpt}`;
    return error;
  }
}

/**
 * For Error.prepareStackTrace: gives places in cells as their authors wrote them, and leaves out
 * the frames of the kernel, and of Node beneath it.
 * @type {(error: Error, frames: NodeJS.CallSite[]) => string}
 */
function formatStack(error, frames) {
  const nameOf = (/** @type {NodeJS.CallSite} */ frame) =>
    frame.getScriptNameOrSourceURL() ?? "node:";
  const shown = frames.filter((frame) => !nameOf(frame).startsWith(__dirname));
  const outermost = shown.findLastIndex((frame) => !nameOf(frame).startsWith("node:"));
  const lines = shown.slice(0, outermost + 1).map((frame) => {
    const place = { line: frame.getLineNumber() ?? 1, column: (frame.getColumnNumber() ?? 1) - 1 };
    const cell = cells.get(nameOf(frame));
    const line = `    at ${frame}`;
    return cell ? line.replace(cell.describe(place), cell.describe(cell.origin(place))) : line;
  });
  return [Error.prototype.toString.call(error), ...lines].join("\n");
}

module.exports = { Cell, formatStack };
