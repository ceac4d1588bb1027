// The smallest agent loop: a model writes commands, a sandbox runs them, and the model reads the result.
//
// Needs npm's e2b, Node 22.18 or later, and the variables that `cloche env` prints.

import { readFile } from "node:fs/promises";
import { CommandExitError, Sandbox } from "e2b";

const MAX_TURNS = 5;

// A script in place of a model: put yours here.
function model(history: string[]): { command: string } | { answer: string } {
  const latest = history.at(-1)!;
  if (history.length === 1) return { command: "wc -l < orders.csv" };
  if (latest.includes("No such file")) return { command: "tail -n +2 sales.csv | wc -l" };
  return { answer: `There are ${latest.trim()} sales.` };
}

const sandbox = await Sandbox.create();
try {
  await sandbox.files.write("sales.csv", await readFile(new URL("sales.csv", import.meta.url), "utf8"));
  const history = ["How many sales are there?"];
  for (let turn = 0; turn < MAX_TURNS; turn++) {
    const step = model(history);
    if ("answer" in step) {
      console.log(step.answer);
      break;
    }
    const result = await sandbox.commands.run(step.command).catch((error) => {
      if (error instanceof CommandExitError) return error;
      throw error;
    });
    history.push(step.command, result.stdout + result.stderr);
  }
} finally {
  await sandbox.kill();
}
