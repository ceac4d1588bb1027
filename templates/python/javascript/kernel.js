// kernel.js [typescript]: runs cells in this process's global scope, by the inspector's REPL mode,
// which allows await at the top. Each comes on descriptor 3 as a line of JSON, and is answered
// there, as pipe_kernel.py describes.
"use strict";

const inspector = require("inspector");
const net = require("net");
const readline = require("readline");
const timers = require("timers/promises");
const util = require("util");
const { Cell, formatStack } = require("./cell");
const { onInterrupt } = require("./interrupts");
const { importModule, readerOf, setUpModules } = require("./modules");
const { displayMethods, errorEvent, valueEvent } = require("./results");
const { writeDirectly } = require("./output");
const scope = require("./scope");
const { HELPERS } = require("./script");

const IS_TYPESCRIPT = process.argv[2] === "typescript";
const control = new net.Socket({ fd: 3 });
const session = new inspector.Session();
const post = /** @type {(method: string, params: object) => Promise<any>} */ (
  util.promisify(session.post).bind(session)
);
const exitProcess = process.exit;

/**
 * The cell that is running, and how to end it early.
 * @type {{ number: number, stop: (reason: Error) => void } | undefined}
 */
let current;
let cellCount = 0;

/** What process.exit throws, so that it ends the cell and not the context. */
class Exit extends Error {
  name = "ExitStatus";
}

/**
 * In ASCII, since the JavaScript SDK breaks characters that are split between reads.
 * @param {import("./results").Event} event
 */
function send(event) {
  const escape = (/** @type {string} */ unit) =>
    "\\u" + unit.charCodeAt(0).toString(16).padStart(4, "0");
  if (current) control.write(JSON.stringify(event).replace(/[\u007f-\uffff]/g, escape) + "\n");
}

const never = () => new Promise(() => {});

const helpers = {
  import: importModule,
  meta: {},
  /** @type {(target: Function, value: string) => void} */
  name: (target, value) => void Reflect.defineProperty(target, "name", { value }),
  /**
   * Settles as `value` does, but never for a cell that has been stopped meanwhile.
   * @type {(number: number, value: unknown) => Promise<any>}
   */
  resume: (number, value) =>
    Promise.resolve(value).finally(() => current?.number === number || never()),
  /** @type {unknown} */
  fetched: undefined,
};

/**
 * The inspector gives only a handle to an object. The value comes boxed, as it may be a promise.
 * @param {inspector.Runtime.RemoteObject} remote
 */
async function fetchValue({ objectId, value, unserializableValue }) {
  if (!objectId) return [unserializableValue ? (0, eval)(unserializableValue) : value];
  const functionDeclaration = `function () { "use strict"; ${HELPERS}.fetched = this; }`;
  await post("Runtime.callFunctionOn", { objectId, functionDeclaration });
  return [helpers.fetched];
}

/** @param {Cell} cell */
async function loadImports(cell) {
  for (const { specifier, attributes, bindings, offset } of cell.script.imports) {
    const namespace = await importModule(specifier, { with: attributes }).catch((error) => {
      throw String(error?.code).endsWith("MODULE_NOT_FOUND")
        ? cell.blame(error, cell.placeOf(offset))
        : error;
    });
    for (const { local, exported } of bindings) {
      const read = readerOf(namespace, exported);
      if (read) scope.bind(local, read);
      // In TypeScript it may be a type's name.
      if (read || cell.hadTypes) continue;
      const message = `The module '${specifier}' does not provide an export named '${exported}'`;
      throw cell.blame(new SyntaxError(message), cell.placeOf(offset));
    }
  }
}

/** @type {(code: string, number: number) => Promise<unknown>} */
async function evaluate(code, number) {
  const cell = new Cell(code, number, IS_TYPESCRIPT);
  await helpers.resume(number, loadImports(cell));
  for (const [name, kind] of cell.script.declared) scope.declare(name, kind);
  const expression = `${cell.script.text}\n//# sourceURL=${cell.name}`;
  const options = { expression, replMode: true, awaitPromise: true, objectGroup: "cell" };
  const evaluated = post("Runtime.evaluate", options).catch((error) => {
    // The interrupt that did this is on its way, and must not meet the next cell.
    if (error.message.endsWith("Execution was terminated")) return never();
    throw error;
  });
  const { result, exceptionDetails } = await helpers.resume(number, evaluated);
  const [value] = await fetchValue(result);
  await post("Runtime.releaseObjectGroup", { objectGroup: "cell" });
  if (exceptionDetails) throw value;
  // A promise is awaited, so that a cell that ends with "main()" runs to its end.
  return cell.script.hasValue ? value : undefined;
}

/** @typedef {Record<string, string | undefined>} Variables */

/** @param {Variables} variables */
function setVariables(variables) {
  for (const [name, value] of Object.entries(variables)) {
    if (value === undefined) delete process.env[name];
    else process.env[name] = value;
  }
}

/** @param {{ code: string, shared: Variables, own: Variables }} request */
async function run({ code, shared, own }) {
  setVariables({ E2B_SANDBOX_ID: shared.E2B_SANDBOX_ID });
  const before = Object.fromEntries(Object.keys(own).map((name) => [name, process.env[name]]));
  setVariables(own);
  await timers.setImmediate(); // for a signal that was meant for the last cell to be heard first
  try {
    const value = await new Promise((resolve, stop) => {
      current = { number: ++cellCount, stop };
      evaluate(code, cellCount).then(resolve, stop);
    });
    if (value !== undefined) send(valueEvent(value, true));
  } catch (error) {
    if (!(error instanceof Exit && error.message === "0")) send(errorEvent(error));
  }
  await timers.setImmediate(); // for Node to report the cell's unhandled rejections
  setVariables(before);
  send({ type: "done" });
  current = undefined;
}

/** @param {unknown} error */
function reportLate(error) {
  if (!(error instanceof Exit)) process.stderr.write(`Uncaught ${util.inspect(error)}\n`);
}

async function main() {
  const listening = onInterrupt(() => current?.stop(new Error("interrupted")));
  session.connect();
  process.execArgv = []; // a cell's child processes would get them
  helpers.meta = await setUpModules();
  Object.defineProperty(globalThis, HELPERS, { value: helpers });
  Object.assign(globalThis, {
    $$: { ...displayMethods(send, true), display: () => displayMethods(send, false) },
    display: (/** @type {unknown} */ value) => send(valueEvent(value, false)),
  });
  Error.prepareStackTrace = formatStack;
  process.on("uncaughtException", reportLate).on("unhandledRejection", reportLate);
  process.exit = (status) => {
    const exit = new Exit(String(status ?? process.exitCode ?? 0));
    current?.stop(exit);
    throw exit;
  };
  writeDirectly(process.stdout);
  writeDirectly(process.stderr);

  await listening;
  for await (const line of readline.createInterface({ input: control }))
    await run(JSON.parse(line));
  exitProcess();
}

main();
