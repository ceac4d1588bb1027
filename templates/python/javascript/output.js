// Standard output and error, written before the call returns. Node's own streams would hold back
// what does not fit into the pipe until after the cell's end, and would stall for good if an
// interrupt came in the middle of a write.
"use strict";

const fs = require("fs");

const NEVER_SIGNALLED = new Int32Array(new SharedArrayBuffer(4));

/** @type {(fd: number, data: Uint8Array) => void} */
function writeAll(fd, data) {
  for (let written = 0; written < data.length;) {
    try {
      written += fs.writeSync(fd, data, written);
    } catch (error) {
      // A child process that shares the pipe may have made it non-blocking.
      if (/** @type {NodeJS.ErrnoException} */ (error).code !== "EAGAIN") throw error;
      Atomics.wait(NEVER_SIGNALLED, 0, 0, 1);
    }
  }
}

/** @param {NodeJS.WriteStream & { fd: number, _handle?: any }} stream */
function writeDirectly(stream) {
  stream._handle?.setBlocking(true);
  /** @type {(chunk: string | Uint8Array, ...rest: any[]) => boolean} */
  stream.write = (chunk, ...rest) => {
    const encoding = typeof rest[0] === "string" ? /** @type {BufferEncoding} */ (rest[0]) : "utf8";
    writeAll(stream.fd, typeof chunk === "string" ? Buffer.from(chunk, encoding) : chunk);
    if (typeof rest.at(-1) === "function") process.nextTick(rest.at(-1), null);
    return true;
  };
}

module.exports = { writeDirectly };
