// node calls.mjs PACKAGE: drives a server through E2B's JavaScript SDK. The server must save memory.
import assert from "node:assert/strict";
import { symlinkSync, writeFileSync } from "node:fs";
import { setTimeout as sleep } from "node:timers/promises";

const { Sandbox, Template, CommandExitError, NotFoundError } = await import(process.argv[2]);
const { Sandbox: Interpreter } = await import("@e2b/code-interpreter");
assert.match(process.env.E2B_API_URL, /^http:\/\/127\.0\.0\.1:/);

async function until(condition) {
  for (let tries = 0; !(await condition()); tries++) {
    assert.ok(tries < 600, `gave up waiting for ${condition}`);
    await sleep(50);
  }
}

async function commands(sandbox) {
  const { commands, pty } = sandbox;
  const result = await commands.run("echo $A $PWD ü; sudo id -u >&2", { cwd: "/etc" });
  assert.deepEqual([result.stdout, result.stderr], ["set /etc ü\n", "0\n"]);
  await assert.rejects(commands.run("exit 3"), CommandExitError);

  const cat = await commands.run("cat", { background: true, stdin: true });
  await cat.disconnect();
  const again = await commands.connect(cat.pid);
  await commands.sendStdin(cat.pid, "typed");
  await commands.closeStdin(cat.pid);
  assert.equal((await again.wait()).stdout, "typed");
  const sleeper = await commands.run("sleep 600", { background: true });
  assert.deepEqual((await commands.list()).map((p) => p.pid), [sleeper.pid]);
  assert.deepEqual([await sleeper.kill(), await commands.kill(999999)], [true, false]);

  let shown = "";
  const terminal = await pty.create({ cols: 80, rows: 24, onData: (data) => (shown += Buffer.from(data)) });
  await pty.resize(terminal.pid, { cols: 100, rows: 30 });
  await pty.sendInput(terminal.pid, Buffer.from("stty size; exit\n"));
  await terminal.wait();
  assert.match(shown, /30 100/);
}

async function files(sandbox) {
  const { files } = sandbox;
  const events = [];
  assert.deepEqual([await files.makeDir("top"), await files.makeDir("top")], [true, false]);
  const watch = await files.watchDir("top", (event) => events.push(`${event.type} ${event.name}`));
  await files.write("top/a", "text", { metadata: { kind: "note" } });
  await until(() => events.includes("write a"));
  await watch.stop();

  await files.write([{ path: 'top/"b"', data: "b" }, { path: "top/c", data: new Blob(["c"]) }]);
  await files.write("top/d", new Blob(["d".repeat(1e6)]).stream(), { gzip: true });
  assert.deepEqual((await files.list("top")).map((entry) => entry.name), ['"b"', "a", "c", "d"]);
  assert.equal((await files.read("top/d", { format: "bytes" })).length, 1e6);
  assert.deepEqual((await files.getInfo("top/a")).metadata, { kind: "note" });
  await files.rename("top/a", "moved");
  await files.remove("top");
  assert.equal(await files.exists("top"), false);
  await assert.rejects(files.read("top/a"), NotFoundError);
  const url = await sandbox.downloadUrl("moved", { useSignatureExpiration: 60 });
  assert.equal(await (await fetch(url)).text(), "text");
}

async function lifecycle(sandbox) {
  const listed = await Sandbox.list({ query: { metadata: { team: "a b&c" }, state: ["running"] } }).nextItems();
  assert.deepEqual(listed.map((info) => info.sandboxId), [sandbox.sandboxId]);
  await sandbox.setTimeout(600_000);
  assert.ok((await sandbox.getInfo()).endAt > Date.now() + 500_000);
  assert.equal((await sandbox.getMetrics())[0].cpuCount, 1);

  const { pid } = await sandbox.commands.run("sleep 600", { background: true });
  assert.deepEqual([await sandbox.pause(), await sandbox.pause(), await sandbox.isRunning()], [true, false, false]);
  await sandbox.connect();
  const { snapshotId } = await sandbox.createSnapshot();
  for (const copy of [...(await sandbox.fork({ count: 2 })), await Sandbox.create(snapshotId)]) {
    assert.deepEqual((await copy.commands.list()).map((p) => p.pid), [pid]);
  }
  assert.equal(await Sandbox.deleteSnapshot(snapshotId), true);
  await sandbox.kill();
  assert.equal(await Sandbox.kill(sandbox.sandboxId), false);
  await assert.rejects(sandbox.getInfo(), NotFoundError);
}

async function interpreter() {
  const sandbox = await Interpreter.create();
  const context = await sandbox.createCodeContext();
  await sandbox.runCode("x = 'ü' * 100000", { context });
  assert.equal((await sandbox.runCode("x", { context })).text, "ü".repeat(100000));
  assert.equal((await sandbox.runCode("x")).error.name, "NameError");
  await assert.rejects(sandbox.runCode("1", { language: "cobol" }), /language 'cobol'; it has bash/);
}

async function templates() {
  writeFileSync("note", "copied");
  symlinkSync("note", "link");
  const built = Template({ fileContextPath: "." })
    .fromBaseImage()
    .copy("link", "kept", { resolveSymlinks: true, gzip: false, forceUpload: true });
  const { buildId } = await Template.build(built, "from-js:v1");
  await Template.assignTags("from-js:v1", "default");
  const tags = (await Template.getTags("from-js")).map((each) => [each.tag, each.buildId]);
  assert.deepEqual(tags, [["v1", buildId], ["default", buildId]]);
  const sandbox = await Sandbox.create(`from-js:${buildId}`);
  assert.equal(await sandbox.files.read("kept"), "copied");
  await sandbox.kill();
  assert.equal(await Sandbox.deleteSnapshot("from-js"), true);
}

const sandbox = await Sandbox.create({ envs: { A: "set" }, metadata: { team: "a b&c" } });
for (const part of [commands, files, lifecycle, interpreter, templates]) await part(sandbox);
console.log("all passed");
process.exit(0);
