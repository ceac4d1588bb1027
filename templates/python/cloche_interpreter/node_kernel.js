// Runs cells as Node's own REPL does, so that await works at the top and names last. Each comes on
// descriptor 3 as a line of JSON, and is answered there.
"use strict";

const fs = require("fs");
const inspector = require("inspector");
const path = require("path");
const util = require("util");
const vm = require("vm");
const { createRequire } = require("module");

const CONTROL_FD = 3;
const control = new (require("net").Socket)({ fd: CONTROL_FD });
const session = new inspector.Session();
const post = util.promisify(session.post).bind(session);
let interrupt = () => {};

function send(event) {
  const escape = (unit) => "\\u" + unit.charCodeAt(0).toString(16).padStart(4, "0");
  control.write(JSON.stringify(event).replace(/[\u007f-\uffff]/g, escape) + "\n");
}

function sendError(error) {
  const { name = "Error", message = String(error), stack = "" } = Object(error);
  send({ type: "error", name: String(name), value: String(message), traceback: String(stack) });
}

function sendResult(value) {
  const result = { type: "result", is_main_result: true };
  result.text = typeof value === "string" ? value : util.inspect(value);
  try {
    if (Array.isArray(value) || value?.constructor === Object) {
      result.json = JSON.parse(JSON.stringify(value));
    }
  } catch {
    // The text has to do.
  }
  send(result);
}

// The inspector gives only a handle to an object.
async function valueOf(remote) {
  if (!remote.objectId) {
    return remote.unserializableValue ? vm.runInThisContext(remote.unserializableValue) : remote.value;
  }
  const keep = "function () { 'use strict'; globalThis[Symbol.for('cloche')] = [this]; }";
  await post("Runtime.callFunctionOn", { objectId: remote.objectId, functionDeclaration: keep });
  return globalThis[Symbol.for("cloche")][0];
}

// A cell is a script, in which "import" is not allowed. Each becomes a call on the same line.
function withoutImports(code) {
  const statement = /^[ \t]*import\s+(?:([\w$*,\s{}]+?)\s+from\s+)?("[^"\n]+"|'[^'\n]+');?[ \t]*$/gm;
  return code.replace(statement, (_, names = "", source) => {
    const loaded = `await globalThis[Symbol.for("cloche.import")](${source})`;
    const [first, whole, some] = [/^[\w$]+/, /(?<=\*\s*as\s+)[\w$]+/, /\{[^}]*\}/].map((part) => names.match(part)?.[0]);
    const bindings = [first && `{ default: ${first} }`, whole, some?.replace(/\s+as\s+/g, ": ")].filter(Boolean);
    return bindings.length ? `var ${bindings.map((each) => `${each} = ${loaded}`).join(", ")};` : `void (${loaded});`;
  });
}

function importFromCell(source) {
  try {
    return import(globalThis.require.resolve(source));
  } catch {
    return import(source);
  }
}

async function evaluate(code) {
  // Begun from a script, because only that can be interrupted while it is busy.
  globalThis[Symbol.for("cloche")] = () =>
    post("Runtime.evaluate", { expression: withoutImports(code), replMode: true, awaitPromise: true, objectGroup: "cell" });
  const { result, exceptionDetails } = await vm.runInThisContext("globalThis[Symbol.for('cloche')]()", { breakOnSigint: true });
  const value = await valueOf(result);
  await post("Runtime.releaseObjectGroup", { objectGroup: "cell" });
  if (exceptionDetails) throw value;
  if (value !== undefined) sendResult(value);
}

async function run({ code, shared, own }) {
  Object.assign(process.env, { E2B_SANDBOX_ID: shared.E2B_SANDBOX_ID });
  const before = Object.keys(own).map((name) => [name, process.env[name]]);
  Object.assign(process.env, own);
  const interrupted = new Promise((_, reject) => (interrupt = () => reject(new Error("interrupted"))));
  await Promise.race([evaluate(code), interrupted]).catch(sendError);
  for (const [name, value] of before) {
    if (value === undefined) delete process.env[name];
    else process.env[name] = value;
  }
  send({ type: "done" });
}

async function main() {
  session.connect();
  globalThis.require = createRequire(path.join(process.cwd(), "cell.js"));
  globalThis[Symbol.for("cloche.import")] = importFromCell;
  process.on("SIGINT", () => interrupt());
  process.on("uncaughtException", (error) => fs.writeSync(2, `${util.inspect(error)}\n`));
  for await (const line of require("readline").createInterface({ input: control })) {
    await run(JSON.parse(line));
  }
}

main();
