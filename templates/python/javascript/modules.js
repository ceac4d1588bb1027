// import and require for cells, as if each were a file in the working folder. Both also find the
// packages that npm installed globally.
"use strict";

const fs = require("fs");
const { createRequire, isBuiltin, Module } = require("module");
const path = require("path");
const { fileURLToPath, pathToFileURL } = require("url");
const { transpile } = require("./typescript");

const TYPESCRIPT = [".ts", ".mts", ".cts"];
const NPM_PREFIXES = ["/usr/local", "/usr", "/home/user/.local", "/home/user/.npm-global"];

const here = () => path.resolve("cell.js");

function globalFolders() {
  const { NPM_CONFIG_PREFIX, npm_config_prefix } = process.env;
  const prefixes = [
    NPM_CONFIG_PREFIX,
    npm_config_prefix,
    path.join(process.execPath, "../.."),
    ...NPM_PREFIXES,
  ];
  return prefixes.flatMap((prefix) => (prefix ? path.join(prefix, "lib/node_modules") : []));
}

/**
 * The file from which Node would find a module. Node is not asked for a package that is absent,
 * because it would remember that even after the package has been installed.
 * @param {string} specifier
 */
function importerOf(specifier) {
  if (isBuiltin(specifier) || /^([./#]|\w+:)/.test(specifier)) return here();
  const name = specifier.split("/", specifier.startsWith("@") ? 2 : 1).join("/");
  const folders = [...(createRequire(here()).resolve.paths(name) ?? []), ...globalFolders()];
  const folder = folders.find((each) =>
    [name, `${name}.js`].some((file) => fs.existsSync(path.join(each, file))),
  );
  if (folder) return path.join(folder, "cell.js");
  const message = `Cannot find module '${specifier}': not installed for ${process.cwd()} or globally`;
  throw Object.assign(new Error(message), { code: "MODULE_NOT_FOUND" });
}

/**
 * The URL that import takes, or else the one that require does, such as with an extension added.
 * @param {string} specifier
 */
async function locate(specifier) {
  if (isBuiltin(specifier)) return new URL(`node:${specifier.replace(/^node:/, "")}`);
  const { moduleResolve } = await import("import-meta-resolve");
  const importer = importerOf(specifier);
  try {
    return moduleResolve(specifier, pathToFileURL(importer), new Set(["node", "import"]));
  } catch (error) {
    try {
      return pathToFileURL(createRequire(importer).resolve(specifier));
    } catch {
      throw error;
    }
  }
}

/**
 * @param {unknown} specifier
 * @param {ImportCallOptions} [options]
 * @returns {Promise<Record<string, any>>}
 */
async function importModule(specifier, options) {
  const url = await locate(String(specifier));
  const file = url.protocol === "file:" ? fileURLToPath(url) : "";
  if (file.endsWith(".json")) return { default: require(file) };
  if (!TYPESCRIPT.includes(path.extname(file))) return import(url.href, options);
  const exports = require(file);
  return exports.__esModule ? exports : { default: exports };
}

/**
 * A function that reads an export as it is at the time, if there is such an export.
 * @param {Record<string, any>} namespace
 * @param {string | null} name null for the whole namespace
 */
function readerOf(namespace, name) {
  if (name === null) return () => namespace;
  // Node cannot tell all the names of a CommonJS module, such as lodash, from its source.
  const holder = [namespace, Object(namespace.default)].find((each) => name in each);
  return holder && (() => holder[name]);
}

/** What a file would have, whether it is a module or CommonJS. */
async function setUpModules() {
  const { resolve } = await import("import-meta-resolve");
  for (const extension of TYPESCRIPT) {
    require.extensions[extension] = (/** @type {any} */ module, file) =>
      module._compile(transpile(fs.readFileSync(file, "utf8"), "file").text, file);
  }

  const main = new Module(here());
  /** @param {string} specifier */
  const requireFor = (specifier) => createRequire(importerOf(specifier));
  const requireModule = Object.assign(
    (/** @type {string} */ specifier) => requireFor(specifier)(specifier),
    {
      /** @type {(specifier: string, options?: { paths?: string[] }) => string} */
      resolve: (specifier, options) =>
        (options ? require : requireFor(specifier)).resolve(specifier, options),
      cache: require.cache,
      extensions: require.extensions,
      main,
    },
  );
  const [filename, dirname] = [here(), process.cwd()];
  Object.assign(globalThis, { require: requireModule, module: main, exports: main.exports });
  Object.assign(globalThis, { __filename: filename, __dirname: dirname });
  process.argv = [process.execPath, filename];
  return {
    url: pathToFileURL(filename).href,
    filename,
    dirname,
    main: true,
    resolve: (/** @type {string} */ specifier) =>
      resolve(specifier, pathToFileURL(importerOf(specifier)).href),
  };
}

module.exports = { importModule, readerOf, setUpModules };
