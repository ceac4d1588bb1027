// Turns values and errors into E2B's events.
"use strict";

const util = require("util");

/** @typedef {Record<string, unknown>} Event */

/** @type {Record<string, string>} */
const FORMATS = {
  "text/plain": "text",
  "text/html": "html",
  "text/markdown": "markdown",
  "text/latex": "latex",
  "image/svg+xml": "svg",
  "image/png": "png",
  "image/jpeg": "jpeg",
  "application/pdf": "pdf",
  "application/json": "json",
  "application/javascript": "javascript",
};
// How an object offers other formats to IJavascript, the kernel that E2B uses.
const METHODS = {
  _toHtml: "text/html",
  _toSvg: "image/svg+xml",
  _toPng: "image/png",
  _toJpeg: "image/jpeg",
};

/**
 * @param {Record<string, unknown>} bundle by MIME type
 * @param {boolean} isMain
 */
function bundleEvent(bundle, isMain) {
  /** @type {Event} */
  const extra = {};
  /** @type {Event} */
  const event = { type: "result", is_main_result: isMain, extra };
  for (const [type, value] of Object.entries(bundle)) {
    const data = value instanceof Uint8Array ? Buffer.from(value).toString("base64") : value;
    if (Object.hasOwn(FORMATS, type)) event[FORMATS[type]] = data;
    else extra[type] = data;
  }
  return event;
}

/** @param {any} value */
function otherFormats(value) {
  /** @type {Record<string, unknown>} */
  const bundle = {};
  try {
    if (Array.isArray(value) || value.constructor === Object) {
      bundle["application/json"] = JSON.parse(JSON.stringify(value));
    }
    for (const [method, type] of Object.entries(METHODS)) {
      if (typeof value[method] === "function") bundle[type] = value[method]();
    }
    return { ...bundle, ...value._toMime?.() };
  } catch {
    return bundle; // such as for a cycle, where the text has to do
  }
}

/** @type {(value: unknown, isMain: boolean) => Event} */
function valueEvent(value, isMain) {
  const text = typeof value === "string" ? value : util.inspect(value);
  return bundleEvent({ "text/plain": text, ...otherFormats(value) }, isMain);
}

/**
 * @param {unknown} thrown
 * @returns {Event}
 */
function errorEvent(thrown) {
  const text = typeof thrown === "string" ? thrown : util.inspect(thrown);
  const { name = "Error", message = text } = Object(thrown);
  return {
    type: "error",
    name: util.format("%s", name),
    value: util.format("%s", message),
    traceback: text,
  };
}

/**
 * The methods of IJavascript's `$$`, such as html() and png().
 * @type {(send: (event: Event) => void, isMain: boolean) => Record<string, (data: any) => void>}
 */
function displayMethods(send, isMain) {
  /** @param {Record<string, unknown>} bundle */
  const mime = (bundle) => send(bundleEvent(bundle, isMain));
  const methods = Object.entries(FORMATS).map(([type, name]) => [
    name,
    (/** @type {unknown} */ data) => mime({ [type]: data }),
  ]);
  return { ...Object.fromEntries(methods), mime };
}

module.exports = { displayMethods, errorEvent, valueEvent };
