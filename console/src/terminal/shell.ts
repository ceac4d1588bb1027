/** Joins a screen to a shell in a sandbox. The page loads this, and xterm.js, only when asked. */
import type { Terminal } from "@xterm/xterm";
import { post, readLines, request, sandboxPath } from "../data/api";
import { openScreen } from "./screen";

/** Each holds one of the six connections that a browser gives to all of the console's tabs. */
const TERMINALS_MAX = 3;
const INPUT_CHUNK_BYTES = 32 * 1024;
/** Input is dropped beyond this, since a guest can make the terminal answer it without end. */
const INPUT_QUEUE_BYTES = 4 * 1024 * 1024;

interface Frame {
  pid?: number;
  output?: string;
  exit_code?: number | null;
  error?: string;
}

function utf8Bytes(text: string): string {
  return Array.from(new TextEncoder().encode(text), (byte) => String.fromCharCode(byte)).join("");
}

/** Sends keys and sizes one request at a time, so that they arrive in order. */
function sendInput(terminal: Terminal, path: string, fail: (error: unknown) => void): void {
  let bytes = "";
  let size: object | undefined;
  let isBusy = false;

  async function flush() {
    if (isBusy) return;
    isBusy = true;
    try {
      while (bytes || size) {
        const [chunk, newSize] = [bytes.slice(0, INPUT_CHUNK_BYTES), size];
        [bytes, size] = [bytes.slice(chunk.length), undefined];
        if (newSize) await post(`${path}/size`, newSize);
        if (chunk) await post(`${path}/input`, { data: btoa(chunk) });
      }
      isBusy = false;
    } catch (error) {
      fail(error);
    }
  }
  function queue(more: string) {
    if (bytes.length < INPUT_QUEUE_BYTES) bytes += more;
    flush();
  }

  terminal.onData((text) => queue(utf8Bytes(text)));
  terminal.onBinary(queue);
  terminal.onResize(({ cols, rows }) => {
    size = { cols, rows };
    flush();
  });
}

/** Waits until it is drawn, so that a flood of output slows the guest and not the page. */
function draw(terminal: Terminal, frames: Frame[], signal: AbortSignal): Promise<void> {
  const bytes = frames.map(({ output = "" }) => atob(output)).join("");
  return new Promise((resolve) => {
    const done = () => {
      signal.removeEventListener("abort", done);
      resolve();
    };
    signal.addEventListener("abort", done);
    terminal.write(
      Uint8Array.from(bytes, (byte) => byte.charCodeAt(0)),
      done,
    );
  });
}

async function attach(id: string, terminal: Terminal, closed: AbortSignal, onOpen: () => void) {
  const stop = new AbortController();
  const signal = AbortSignal.any([closed, stop.signal]);
  const body = { cols: terminal.cols, rows: terminal.rows };
  const response = await request("POST", sandboxPath(id, "/terminals"), { body, signal });

  try {
    for await (const frames of readLines<Frame>(response)) {
      await draw(terminal, frames, signal);
      for (const { pid, exit_code, error } of frames) {
        if (error) throw new Error(error);
        if (exit_code !== undefined) return exit_code;
        if (pid === undefined) continue;
        sendInput(terminal, sandboxPath(id, `/terminals/${pid}`), (why) => stop.abort(why));
        onOpen();
      }
    }
    throw new Error("the connection to the sandbox was closed");
  } finally {
    terminal.options.disableStdin = true;
    stop.abort();
  }
}

/** Runs `work` while it holds one of the places that the browser's tabs share. */
async function inFreePlace<T>(work: () => Promise<T>): Promise<T> {
  if (!isSecureContext) return work();
  for (let place = 0; place < TERMINALS_MAX; place++) {
    const done = await navigator.locks.request(
      `terminal ${place}`,
      { ifAvailable: true },
      async (lock) => lock && { result: await work() },
    );
    if (done) return done.result;
  }
  throw new Error(
    `${TERMINALS_MAX} terminals are open in this browser's other tabs; close one first`,
  );
}

/** Resolves to the shell's exit status. Aborting `signal` ends the shell and removes the screen. */
export function runShell(id: string, parent: HTMLElement, signal: AbortSignal, onOpen: () => void) {
  return inFreePlace(() => attach(id, openScreen(parent, signal), signal, onOpen));
}
