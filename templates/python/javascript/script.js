// Turns a cell, which may be a module, into a script that V8 can run in the global scope.
//
// - Imports are taken out, for the caller to load first, and "export" is dropped.
// - Each let, const and class at the top becomes a var, so that a later cell may declare the name
//   again in any way. scope.js keeps the constants constant.
// - import(), import.meta and an await at the top go through the global that HELPERS names.
"use strict";

const acorn = require("acorn");
const { globalFor, noteAssignment, reserve } = require("./scope");

const HELPERS = "__cloche";
const SCOPES = [
  "FunctionDeclaration",
  "FunctionExpression",
  "ArrowFunctionExpression",
  "StaticBlock",
];
const WITH_VALUE = [
  "ExpressionStatement",
  "BlockStatement",
  "IfStatement",
  "SwitchStatement",
  "TryStatement",
];

/**
 * @typedef {object} Import
 * @property {string} specifier
 * @property {Record<string, string>} attributes
 * @property {{ local: string, exported: string | null }[]} bindings null for the whole namespace
 * @property {number} offset where it is in the code
 */

// Import attributes began with "assert" before the standard chose "with". People still write it.
const Parser = acorn.Parser.extend(
  (/** @type {any} */ Base) =>
    /** @type {any} */ (
      class extends Base {
        parseWithClause() {
          if (this.isContextual("assert") && !this.canInsertSemicolon())
            this.type = Base.acorn.keywordTypes.with;
          return super.parseWithClause();
        }
      }
    ),
);

/**
 * The syntax of modules and of sloppy scripts alike.
 * @type {acorn.Options}
 */
const SYNTAX = {
  ecmaVersion: 2025,
  allowImportExportEverywhere: true,
  allowAwaitOutsideFunction: true,
  preserveParens: true,
};

/**
 * Yields each node, before those within it.
 * @param {acorn.AnyNode[]} roots
 * @returns {Generator<{ node: acorn.AnyNode, parent: any, atTop: boolean }>}
 */
function* walk(roots) {
  const pending = roots.map((node) => ({ node, parent: {}, atTop: true }));
  for (let next; (next = pending.pop());) {
    yield next;
    const atTop = next.atTop && !SCOPES.includes(next.node.type);
    for (const node of Object.values(next.node).flat()) {
      if (typeof node?.type === "string") pending.push({ node, parent: next.node, atTop });
    }
  }
}

/**
 * @param {acorn.Pattern | null} pattern
 * @returns {string[]}
 */
function namesIn(pattern) {
  switch (pattern?.type) {
    case "Identifier":
      return [pattern.name];
    case "ObjectPattern":
      return pattern.properties.flatMap((part) =>
        namesIn(part.type === "Property" ? part.value : part),
      );
    case "ArrayPattern":
      return pattern.elements.flatMap(namesIn);
    case "AssignmentPattern":
      return namesIn(pattern.left);
    case "RestElement":
      return namesIn(pattern.argument);
    default:
      return [];
  }
}

/**
 * What a node assigns to, if anything.
 * @param {any} node
 */
function targetOf(node) {
  if (node.type === "UpdateExpression") return node.argument;
  return ["AssignmentExpression", "ForInStatement", "ForOfStatement"].includes(node.type)
    ? node.left
    : null;
}

/** @param {acorn.Identifier | acorn.Literal} node */
function nameOf(node) {
  return node.type === "Identifier" ? node.name : String(node.value);
}

/** @param {acorn.ImportDeclaration["specifiers"][number]} specifier */
function exportedBy(specifier) {
  if (specifier.type === "ImportSpecifier") return nameOf(specifier.imported);
  return specifier.type === "ImportDefaultSpecifier" ? "default" : null;
}

class Script {
  /** @type {Import[]} */
  imports = [];
  /** @type {Map<string, import("./scope").Kind>} */
  declared = new Map();
  /** Whether the value of its last statement is a result. */
  hasValue = false;
  /** @type {{ start: number, end: number, text: string }[]} */
  #edits = [];

  /**
   * Throws acorn's SyntaxError, whose `pos` is an offset in the code.
   * @param {string} code
   * @param {number} number the cell's
   */
  constructor(code, number) {
    const kept = Parser.parse(code, SYNTAX).body.flatMap((statement) =>
      this.#rewriteStatement(statement),
    );
    for (const { node, atTop } of walk(kept)) {
      if (atTop && node.type === "VariableDeclaration" && node.kind === "var")
        this.#declareAll(node, "var");
    }
    for (const { node, parent, atTop } of walk(kept)) {
      namesIn(targetOf(node)).forEach(noteAssignment);
      this.#rewriteName(node, parent);
      this.#rewriteForHelpers(node, atTop, number);
    }

    // Of two texts that end something at one place, the later is the inner one.
    this.#edits.reverse().sort((a, b) => a.start - b.start || a.end - b.end);
    const parts = this.#edits.map(
      ({ start, text }, i) => code.slice(this.#edits[i - 1]?.end, start) + text,
    );
    this.text = parts.join("") + code.slice(this.#edits.at(-1)?.end);
  }

  /**
   * The offset in the code that an offset in the script's text came from.
   * @param {number} offset
   */
  origin(offset) {
    for (const { start, end, text } of this.#edits) {
      if (offset < start) break;
      if (offset < start + text.length) return start;
      offset += end - start - text.length;
    }
    return offset;
  }

  /** @type {(start: number, length: number, text: string) => void} */
  #replace(start, length, text) {
    this.#edits.push({ start, end: start + length, text });
  }

  /** @type {(name: string, kind: import("./scope").Kind) => void} */
  #declare(name, kind) {
    reserve(name);
    this.declared.set(name, kind);
  }

  /** @type {(node: acorn.VariableDeclaration, kind: import("./scope").Kind) => void} */
  #declareAll(node, kind) {
    for (const name of node.declarations.flatMap(({ id }) => namesIn(id)))
      this.#declare(name, kind);
  }

  /** @param {Exclude<acorn.ModuleDeclaration, acorn.ExportDefaultDeclaration>} node */
  #takeImport(node) {
    this.#replace(node.start, node.end - node.start, ";");
    if (!node.source) return;
    const specifiers = node.type === "ImportDeclaration" ? node.specifiers : [];
    for (const { local } of specifiers) reserve(local.name);
    this.imports.push({
      specifier: nameOf(node.source),
      attributes: Object.fromEntries(
        node.attributes.map(({ key, value }) => [nameOf(key), nameOf(value)]),
      ),
      bindings: specifiers.map((each) => ({ local: each.local.name, exported: exportedBy(each) })),
      offset: node.start,
    });
  }

  /**
   * Rewrites a statement at the top, and returns what is left of it.
   * @param {any} node
   * @returns {acorn.AnyNode[]}
   */
  #rewriteStatement(node) {
    if (node.type === "EmptyStatement") return [];
    this.hasValue = WITH_VALUE.includes(node.type) && node.directive !== "use strict";
    const inner = node.declaration;
    if (inner?.type.endsWith("Declaration") && inner.id !== null) {
      this.#replace(node.start, inner.start - node.start, ";");
      return this.#rewriteStatement(inner);
    }
    if (inner) {
      this.#replace(node.start, inner.start - node.start, ";(");
      this.#replace(inner.end, 0, ");");
      this.hasValue = true;
      return [inner];
    }
    if (node.type.startsWith("Import") || node.type.startsWith("Export")) {
      this.#takeImport(node);
      return [];
    }
    this.#rewriteDeclaration(node);
    return [node];
  }

  /** @param {acorn.Statement} node */
  #rewriteDeclaration(node) {
    if (node.type === "VariableDeclaration" && (node.kind === "let" || node.kind === "const")) {
      this.#declareAll(node, node.kind);
      this.#replace(node.start, node.kind.length, "var");
      this.#replace(node.end, 0, ";");
      for (const { init, end } of node.declarations) {
        if (!init) this.#replace(end, 0, " = undefined");
      }
    } else if (node.type === "ClassDeclaration" || node.type === "FunctionDeclaration") {
      const { name } = node.id;
      this.#declare(name, node.type === "ClassDeclaration" ? "let" : "var");
      const global = globalFor(name);
      if (node.type === "ClassDeclaration")
        this.#replace(node.start, "class".length, `var ${global} = class`);
      this.#replace(
        node.end,
        0,
        global === name ? ";" : `; ${HELPERS}.name(${global}, "${name}");`,
      );
    }
  }

  /**
   * A variable is renamed in every scope, which changes nothing of what the code means.
   * @type {(node: acorn.AnyNode, parent: any) => void}
   */
  #rewriteName(node, parent) {
    if (node.type !== "Identifier" || globalFor(node.name) === node.name) return;
    if (parent.shorthand && node === parent.key) {
      this.#replace(node.start, 0, `${node.name}: `);
    } else if (parent.computed || (node !== parent.key && node !== parent.property)) {
      this.#replace(node.start, node.end - node.start, globalFor(node.name));
    }
  }

  /** @type {(node: acorn.AnyNode, atTop: boolean, number: number) => void} */
  #rewriteForHelpers(node, atTop, number) {
    if (node.type === "ImportExpression") {
      this.#replace(node.start, "import".length, `${HELPERS}.import`);
    } else if (node.type === "MetaProperty" && node.meta.name === "import") {
      this.#replace(node.start, node.end - node.start, `${HELPERS}.meta`);
    } else if (node.type === "AwaitExpression" && atTop) {
      this.#replace(node.start, "await".length, `await ${HELPERS}.resume(${number},`);
      this.#replace(node.end, 0, ")");
    } else if (node.type === "ForOfStatement" && node.await && atTop) {
      this.#replace(node.body.start, 0, `{ await ${HELPERS}.resume(${number});`);
      this.#replace(node.body.end, 0, "}");
    }
  }
}

module.exports = { HELPERS, Script };
