// node secrets.mjs FIRST SECOND: stored secrets and network rules through E2B's JavaScript SDK.
import assert from "node:assert/strict";
import { Sandbox, Secret, SecretNotFoundError } from "e2b";

assert.match(process.env.E2B_API_URL, /^http:\/\/127\.0\.0\.1:/);
const [first, second] = process.argv.slice(2);

const made = await Secret.create("Key", first, { metadata: { team: "a" } });
assert.deepEqual([made.name, made.version, made.metadata], ["key", 1, { team: "a" }]);
await Secret.create("spare", first);
await assert.rejects(Secret.create("key", first), /already/);
const pages = Secret.list({ limit: 1 });
const names = [];
while (pages.hasNext) names.push(...(await pages.nextItems()).map((secret) => secret.name));
assert.deepEqual(names, ["key", "spare"]);

const network = (name) => ({
  allowOut: ["api.test"],
  rules: { "api.test": [{ transform: { headers: { [name]: `Bearer ${Secret.fill("key")}` } } }] },
});
const sandbox = await Sandbox.create({ network: network("Authorization") });
const status = async (flags = "") =>
  (await sandbox.commands.run(`curl -so /dev/null -w '%{http_code}' ${flags} https://api.test`)).stdout;

assert.equal(await status(), "200");
assert.equal((await Secret.update(made.secretId, second)).version, 2);
assert.equal(await status(), "200");
await sandbox.updateNetwork(network("X-Api-Key"));
assert.equal(await status(), "200");
assert.deepEqual([await Secret.destroy("key"), await Secret.destroy("key")], [true, false]);
assert.notEqual(await status(), "200");
await assert.rejects(Secret.getInfo("key"), SecretNotFoundError);
await sandbox.updateNetwork({ allowOut: ["api.test"] });
assert.equal(await status("-k"), "200");
console.log("all passed");
