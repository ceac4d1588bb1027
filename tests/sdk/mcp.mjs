// node mcp.mjs COMMAND...: drives `cloche mcp --max-output=16M` through the official TypeScript
// client, with its default limits. It checks each reply against the protocol's schema, and drops the
// connection at one of 10 MiB. It takes a minute, since it waits for the default timeout.
import assert from "node:assert/strict";
import { Client } from "@modelcontextprotocol/sdk/client/index.js";
import { StdioClientTransport } from "@modelcontextprotocol/sdk/client/stdio.js";

const MIB = 1 << 20;
const [command, ...args] = process.argv.slice(2);
const client = new Client({ name: "test", version: "1" });
await client.connect(new StdioClientTransport({ command, args, env: process.env }));

async function use(name, given) {
  const result = await client.callTool({ name, arguments: given });
  assert.equal(result.isError, false, result.content[0].text?.slice(-1000));
  return result.content;
}

const text = async (name, given) => (await use(name, given))[0].text;

async function work() {
  const { tools } = await client.listTools();
  assert.equal(tools.find((tool) => tool.name === "read_file").annotations.readOnlyHint, true);
  assert.match(client.getInstructions(), /start_command/);

  await use("write_file", { path: "a.pdf", content: "%PDF-1.4\r\nold\r\n" });
  await use("edit_file", { path: "a.pdf", old_text: "old\n", new_text: "new\n" });
  const [, { resource }] = await use("export_file", { path: "a.pdf" });
  assert.deepEqual([resource.mimeType, atob(resource.blob)], ["application/pdf", "%PDF-1.4\r\nnew\r\n"]);
  await use("start_command", { command: "echo ü" });
  assert.match(await text("poll_command", { id: 1 }), /^ü\n.*exit status 0/);
}

async function floods() {
  // As they are sent, these take five and three times their size.
  const code = `open('control', 'w').write('\\1' * 3 * ${MIB}); open('wide', 'w').write('é' * 2 * ${MIB})`;
  await use("run_code", { code });
  const flood = await text("run_command", { command: "echo first; cat control; echo last" });
  assert.match(flood, /^first\n[^[]*\[\d+ bytes of output were cut here[^\]]*\][^[]*last\n$/);

  const [part, notice] = (await text("read_file", { path: "wide" })).split("\n");
  const rest = await text("read_file", { path: "wide", offset: Number(notice.match(/\d+/)[0]) });
  assert.ok(part + rest === "é".repeat(2 * MIB));

  const pictures = `
import os
class Picture:
    def _repr_png_(self): return os.urandom(2 * ${MIB})
for _ in range(5): display(Picture())
print('"' * ${MIB})`;
  const [told, ...images] = await use("run_code", { code: pictures });
  assert.equal(images.length, 3);
  assert.match(told.text, /were cut here[^]*An image was left out/);

  await use("run_command", { command: "head -c 6M /dev/urandom >largest" });
  const [, { resource }] = await use("export_file", { path: "largest" });
  assert.equal(Buffer.from(resource.blob, "base64").length, 6 * MIB);
}

// The client gives up after 60 s, of which these also spend some on a start and on each other.
async function lateCalls() {
  const call = (command) => client.callTool({ name: "run_command", arguments: { command, sandbox: "slow" } });
  const results = await Promise.all(["sleep 12", "echo began; sleep 600", "touch ran"].map(call));
  const [, second, third] = results.map((result) => result.content[0].text);
  assert.match(second, /^began\n\[It was stopped after [\d.]+ s, all that was left/);
  assert.match(third, /did not run/);
  assert.equal(await text("run_command", { command: "ls", sandbox: "slow" }), "[No output.]");
}

try {
  await work();
  await Promise.all([floods(), lateCalls()]);
} finally {
  await client.close();
}
console.log("all passed");
