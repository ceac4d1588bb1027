// What cells declare, kept as properties of the global object.
"use strict";

/** @typedef {"var" | "let" | "const" | "enum"} Kind */

const globals = /** @type {Record<string, unknown>} */ (globalThis);
const BUILT_IN = new Set(Object.getOwnPropertyNames(globals));
/** @type {Set<string>} */
const renamed = new Set();
/** Every name that a cell's code assigns to, in whatever scope. @type {Set<string>} */
const assigned = new Set();

/**
 * Makes room for a cell's name. Libraries share the global scope and need Node's own globals, so
 * from now on cells get a stand-in for any such name, as after `const URL = "..."`.
 * @param {string} name
 */
function reserve(name) {
  if (!BUILT_IN.has(name) || renamed.has(name)) return;
  renamed.add(name);
  globals[globalFor(name)] = globals[name];
}

/** @param {string} name */
function globalFor(name) {
  return renamed.has(name) ? `${name}$` : name;
}

/**
 * Returns false for a name that a function declaration has had, which V8 fixes as a plain variable.
 * @type {(name: string, descriptor: PropertyDescriptor) => boolean}
 */
function define(name, descriptor) {
  return Reflect.defineProperty(globals, globalFor(name), {
    configurable: true,
    enumerable: true,
    ...descriptor,
  });
}

function refuseAssignment() {
  throw new TypeError("Assignment to constant variable.");
}

/**
 * Gives a name a value that only `get` decides.
 * @type {(name: string, get: () => unknown) => void}
 */
function bind(name, get) {
  if (!define(name, { get, set: refuseAssignment })) globals[globalFor(name)] = get();
}

/**
 * A read-only property is much faster than a getter, but sloppy code can assign to it with no
 * error. So a constant gets a getter once there is code that might try.
 * @param {string} name
 */
function noteAssignment(name) {
  assigned.add(name);
  const { configurable, writable, value } =
    Object.getOwnPropertyDescriptor(globals, globalFor(name)) ?? {};
  if (configurable && writable === false) bind(name, () => value);
}

/**
 * Readies a name for the cell's own first assignment. Until then it keeps the value that it had, so
 * a cell that fails early loses nothing.
 * @type {(name: string, kind: Kind) => void}
 */
function declare(name, kind) {
  function uninitialized() {
    throw new ReferenceError(`Cannot access '${name}' before initialization`);
  }
  /** @param {unknown} value */
  function set(value) {
    if (kind === "const" && assigned.has(name)) bind(name, () => value);
    else define(name, { value, writable: kind !== "const" });
  }
  const before = Object.getOwnPropertyDescriptor(globals, globalFor(name));
  if (kind === "enum")
    set(undefined); // or else it would keep the members that it had
  else if (kind === "var") set(before?.get ? valueOrUndefined(before.get) : before?.value);
  else define(name, { get: before ? (before.get ?? (() => before.value)) : uninitialized, set });
}

/** @param {() => unknown} get */
function valueOrUndefined(get) {
  try {
    return get();
  } catch {
    return undefined;
  }
}

module.exports = { bind, declare, globalFor, noteAssignment, reserve };
