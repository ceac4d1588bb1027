/** Turns a log's entries into the steps of a timeline, and puts each into words. */
import type { Action, Entry } from "../data/types";
import * as format from "../format";
import type { IconName } from "../ui/icon";
import type { Tone } from "../ui/parts";
import { describeCause } from "./sandbox-parts";

/** An entry, with those that settled it: a command's result, or a question's answers. */
export interface Step {
  entry: Entry;
  sequels: Entry[];
}

export interface Wording {
  icon: IconName;
  kind: string;
  text: string;
  /** Said after the text, less loudly. */
  note?: string;
  outcome?: [tone: Tone, label: string];
}

/** Newest first. */
export function stepsOf(entries: Entry[]): Step[] {
  const steps: Step[] = [];
  const open = new Map<string | number | undefined, Step>();
  for (const entry of entries) {
    const { event } = entry;
    const settles =
      event === "result" ? entry.command : event === "approval" ? entry.approval : null;
    const earlier = settles === null ? undefined : open.get(settles);
    if (earlier) {
      earlier.sequels.push(entry);
      continue;
    }
    const step = { entry, sequels: [] };
    if (event === "command") open.set(entry.seq, step);
    if (event === "ask") open.set(entry.approval, step);
    steps.push(step);
  }
  return steps.reverse();
}

function quoted(word: string): string {
  return /^[\w@%+=:,./-]+$/.test(word) ? word : `'${word.replaceAll("'", "'\\''")}'`;
}

/** The SDKs wrap a command in a login shell, and `cloche exec` wraps it in env. */
function unwrapped(argv: string[]): string {
  const wrapper = argv.slice(0, -1).join(" ");
  if (wrapper === "/bin/bash -l -c" || wrapper === "/bin/bash -c") return argv.at(-1) ?? "";
  const isInEnv = argv[0] === "/usr/bin/env" && argv[1] === "--";
  return argv
    .slice(isInEnv ? 2 : 0)
    .map(quoted)
    .join(" ");
}

function commandText({ argv, code, route, path, source, destination }: Entry): string {
  if (argv) return unwrapped(argv);
  return code ?? [route?.split("/").at(-1), path, source, destination].filter(Boolean).join(" ");
}

/** The parts that there are, and how often it happened if the entry stands for several. */
function noteOf({ count }: Entry, ...parts: (string | false | undefined)[]): string {
  return [count && `${format.number(count)} times`, ...parts].filter(Boolean).join(" · ");
}

const ENDINGS: Record<string, [Tone, string]> = {
  memory: ["bad", "Out of memory"],
  timeout: ["bad", "Timed out"],
  kernel: ["bad", "Kernel died"],
  refused: ["bad", "Refused"],
  interrupt: ["warn", "Interrupted"],
  pause: ["plain", "Cut by a pause"],
  rollback: ["plain", "Rolled back"],
  end: ["plain", "Sandbox ended"],
  unknown: ["plain", "Unknown"],
};

function outcomeOfResult({ ended_by, exit_code, error, signal }: Entry): [Tone, string] {
  const ending = ENDINGS[ended_by ?? ""];
  if (ending) return ending;
  if (ended_by === "signal") return ["bad", `Signal ${signal ?? ""}`];
  if (error || ended_by === "error") return ["bad", error ?? "Failed"];
  if (typeof exit_code !== "number") return ["good", "Done"];
  return [exit_code === 0 ? "good" : "bad", `Exit ${exit_code}`];
}

function outcomeOfVerdict({ verdict = "" }: Entry): [Tone, string] {
  if (verdict === "allow") return ["good", "Allowed"];
  return verdict === "deny" ? ["bad", "Denied"] : ["warn", verdict === "ask" ? "Held" : verdict];
}

function outcomeOfAnswer({ state = "" }: Entry): [Tone, string] {
  if (state === "approved" || state === "used") return ["good", "Approved"];
  if (state === "pending") return ["warn", "Asked"];
  return [state === "denied" ? "bad" : "plain", format.capitalised(state)];
}

export function actionText(action: Action | undefined): string {
  if (!action) return "";
  if ("tool" in action) return `${action.tool} ${JSON.stringify(action.arguments)}`;
  if ("head" in action) return `${action.origin} ${action.head.split(" HTTP/", 1)[0]}`;
  return action.target;
}

function fileWording(icon: IconName, kind: string, entry: Entry): Wording {
  const { size, labels = [] } = entry;
  const note = noteOf(entry, size !== undefined && format.size(size), ...labels);
  return { icon, kind, text: entry.path ?? entry.source ?? "", note };
}

function commandWording({ entry, sequels: [result] }: Step): Wording {
  const isCell = entry.code !== undefined;
  const isClosedTerminal = entry.terminal && result?.ended_by === "signal";
  return {
    icon: "terminal",
    kind: entry.terminal ? "Terminal" : isCell ? "Cell" : entry.argv ? "Command" : "Request",
    text: commandText(entry),
    note: noteOf(entry, entry.cut && "the log has only its start"),
    outcome: isClosedTerminal ? ["plain", "Closed"] : result && outcomeOfResult(result),
  };
}

function lifecycleWording({ change = "", cause, snapshot }: Entry): Wording {
  if (cause === undefined) {
    const text = format.capitalised(change.replaceAll("_", " "));
    return { icon: "box", kind: "Sandbox", text, note: snapshot };
  }
  const { name, tone, meaning } = describeCause(cause);
  return { icon: "box", kind: "Sandbox", text: "Ended", note: meaning, outcome: [tone, name] };
}

export function wordingOf(step: Step): Wording {
  const { entry, sequels } = step;
  switch (entry.event) {
    case "command":
      return commandWording(step);
    case "result":
      return { icon: "terminal", kind: "Result", text: "", outcome: outcomeOfResult(entry) };
    case "lifecycle":
      return lifecycleWording(entry);
    case "sandbox":
      return { icon: "box", kind: "Sandbox", text: `From ${entry.template} on ${entry.isolation}` };
    case "task":
      return { icon: "list", kind: "Task", text: entry.prompt ?? "" };
    case "input":
      return fileWording("upload", "File in", entry);
    case "artifact":
      return fileWording("download", "File out", entry);
    case "mount":
    case "patch":
    case "read":
      return fileWording("file", format.capitalised(entry.event), entry);
    case "network":
      return {
        icon: "globe",
        kind: entry.inward ? "Visitor" : "Network",
        text: [entry.target, entry.request].filter(Boolean).join(" "),
        note: noteOf(entry, entry.reason),
        outcome: outcomeOfVerdict(entry),
      };
    case "call": {
      const { tool = "", reason } = entry;
      return {
        icon: "tool",
        kind: "Tool call",
        text: tool,
        note: reason,
        outcome: outcomeOfVerdict(entry),
      };
    }
    case "ask":
    case "approval": {
      const text = actionText(entry.action) || (entry.approval ?? "");
      return {
        icon: "inbox",
        kind: "Approval",
        text,
        outcome: outcomeOfAnswer(sequels.at(-1) ?? entry),
      };
    }
    case "omitted": {
      const counts = Object.entries(entry.counts ?? {}).map(
        ([event, count]) => `${format.number(count)} ${event}`,
      );
      const note = "These came too fast, or the log was full";
      return {
        icon: "alert",
        kind: "Omitted",
        text: counts.join(", "),
        note,
        outcome: ["warn", "Only counted"],
      };
    }
    default:
      return { icon: "info", kind: format.capitalised(entry.event), text: entry.error ?? "" };
  }
}
