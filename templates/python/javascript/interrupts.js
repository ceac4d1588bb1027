// Node handles a signal only between callbacks, so a busy loop would never see SIGINT. A second
// thread hears it too, and ends the main thread's JavaScript if that does not answer in time. Node
// survives that inside a callback only if it runs with --no-force-async-hooks-checks.
"use strict";

const { once } = require("events");
const inspector = require("inspector");
const { constants } = require("os");
const timers = require("timers/promises");
const util = require("util");
const { Worker, isMainThread, parentPort, workerData } = require("worker_threads");

const PATIENCE_MS = 100;

/**
 * Calls `interrupt` on SIGINT, whatever the main thread is doing. Resolves once that is so.
 *
 * Both threads count the signals, and whichever hears one first has it answered. A starved watcher
 * would otherwise report a signal after its cell had ended, and so stop the next.
 * @param {() => void} interrupt
 */
async function onInterrupt(interrupt) {
  const answered = new Int32Array(new SharedArrayBuffer(4));
  const answer = (/** @type {number} */ number) => {
    if (number <= Atomics.load(answered, 0)) return;
    Atomics.store(answered, 0, number);
    Atomics.notify(answered, 0);
    interrupt();
  };
  const watcher = new Worker(__filename, { workerData: answered, execArgv: [], env: {} });
  process.on("SIGINT", () => {});
  await once(watcher, "message");
  watcher.on("message", answer);
  await timers.setImmediate(); // so as to count no signal that the watcher was too late for
  let heard = 0;
  process.on("SIGINT", () => answer(++heard));
}

/** @type {(answered: Int32Array, number: number) => boolean} */
const staysUnanswered = (answered, number) => {
  let latest;
  while ((latest = Atomics.load(answered, 0)) < number)
    if (Atomics.wait(answered, 0, latest, PATIENCE_MS) === "timed-out") return true;
  return false;
};

/** @type {(answered: Int32Array, number: number) => Promise<void>} */
async function interruptMainThread(answered, number) {
  parentPort?.postMessage(number);
  while (staysUnanswered(answered, number)) {
    const session = new inspector.Session();
    /** @type {(method: any) => Promise<unknown>} */
    const post = util.promisify(session.post).bind(session);
    session.connectToMainThread();
    // This waits out a system call, after which the main thread may well answer by itself.
    await post("Runtime.getIsolateId");
    if (staysUnanswered(answered, number)) await post("Runtime.terminateExecution");
    session.disconnect();
  }
}

function watch() {
  // Workers get no signal events, but the handle beneath those works in any thread.
  Object.assign(process, { noDeprecation: true });
  const { Signal } = /** @type {any} */ (process).binding("signal_wrap");
  const handle = new Signal();
  let heard = 0;
  handle.onsignal = () => interruptMainThread(workerData, ++heard);
  handle.start(constants.signals.SIGINT);
  parentPort?.postMessage("ready");
}

if (!isMainThread) watch();

module.exports = { onInterrupt };
