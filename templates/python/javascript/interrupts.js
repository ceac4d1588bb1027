// Node handles a signal only between callbacks, so a busy loop would never see SIGINT. A second
// thread hears it too, and ends the main thread's JavaScript if that does not answer in time. Node
// survives that inside a callback only if it runs with --no-force-async-hooks-checks.
"use strict";

const { once } = require("events");
const inspector = require("inspector");
const { constants } = require("os");
const util = require("util");
const { Worker, isMainThread, parentPort, workerData } = require("worker_threads");

const PATIENCE_MS = 100;

/**
 * Calls `interrupt` on SIGINT, whatever the main thread is doing. Resolves once that is so.
 * @param {() => void} interrupt
 */
async function onInterrupt(interrupt) {
  const unanswered = new Int32Array(new SharedArrayBuffer(4));
  const watcher = new Worker(__filename, { workerData: unanswered, execArgv: [], env: {} });
  process.on("SIGINT", () => {});
  await once(watcher, "message");
  watcher.on("message", () => {
    Atomics.store(unanswered, 0, 0);
    Atomics.notify(unanswered, 0);
    interrupt();
  });
}

/** @param {Int32Array} unanswered */
async function interruptMainThread(unanswered) {
  Atomics.store(unanswered, 0, 1);
  parentPort?.postMessage("interrupt");
  while (Atomics.wait(unanswered, 0, 1, PATIENCE_MS) === "timed-out") {
    const session = new inspector.Session();
    /** @type {(method: any) => Promise<unknown>} */
    const post = util.promisify(session.post).bind(session);
    session.connectToMainThread();
    // This waits out a system call, after which the main thread may well answer by itself.
    await post("Runtime.getIsolateId");
    if (Atomics.wait(unanswered, 0, 1, PATIENCE_MS) === "timed-out")
      await post("Runtime.terminateExecution");
    session.disconnect();
  }
}

function watch() {
  // Workers get no signal events, but the handle beneath those works in any thread.
  Object.assign(process, { noDeprecation: true });
  const { Signal } = /** @type {any} */ (process).binding("signal_wrap");
  const handle = new Signal();
  handle.onsignal = () => interruptMainThread(workerData);
  handle.start(constants.signals.SIGINT);
  parentPort?.postMessage("ready");
}

if (!isMainThread) watch();

module.exports = { onInterrupt };
