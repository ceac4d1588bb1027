/** What several pages show of a sandbox. */
import type { Resources, Sandbox } from "../data/types";
import * as format from "../format";
import { href } from "../router";
import { Badge, Fact, Meter, type Tone } from "../ui/parts";
import { Text } from "../ui/text";

export const MEASURES = [
  { key: "cpus", name: "CPU", show: format.cpu },
  { key: "memory", name: "Memory", show: format.size },
  { key: "disk", name: "Disk", show: format.size },
] as const satisfies { key: keyof Resources; name: string; show: (value: number) => string }[];

export type Measure = (typeof MEASURES)[number];

const CAUSES: Record<string, [name: string, tone: Tone, meaning: string]> = {
  killed: ["Killed", "plain", "Somebody asked for it to end."],
  expired: ["Expired", "plain", "Its timeout passed."],
  memory: ["Out of memory", "bad", "It ran out of memory."],
  crashed: ["Crashed", "bad", "Its kernel, its engine or its agent stopped."],
  "failed to start": ["Failed to start", "bad", "It could not be started."],
  "host stopped": ["Host stopped", "warn", "Its host shut down or restarted."],
};

export function describeCause(cause: string | null | undefined) {
  const [name, tone, meaning] = CAUSES[cause ?? ""] ?? [];
  return { name: name ?? format.capitalised(cause ?? "ended"), tone: tone ?? "plain", meaning };
}

export function stateName({ state, cause }: Sandbox): string {
  return state === "ended" ? describeCause(cause).name : format.capitalised(state);
}

export function State({ sandbox }: { sandbox: Sandbox }) {
  const tones = {
    running: "good",
    paused: "info",
    ended: describeCause(sandbox.cause).tone,
  } as const;
  return (
    <Badge tone={tones[sandbox.state]}>
      <span class="dot" />
      <Text>{stateName(sandbox)}</Text>
    </Badge>
  );
}

export function Usage({ sandbox, measure }: { sandbox: Sandbox; measure: Measure }) {
  const value = sandbox.usage?.[measure.key];
  const limit = sandbox.limits?.[measure.key];
  if (typeof value !== "number") return <span class="faint">–</span>;
  return (
    <span class="usage" title={limit ? `of ${measure.show(limit)}` : undefined}>
      {measure.show(value)}
      <Meter value={value} limit={limit ?? 0} />
    </span>
  );
}

export function metadataOf({ metadata }: Sandbox): string[] {
  return Object.entries(metadata ?? {}).map(([key, value]) => `${key}=${value}`);
}

export function originOf({ template, isolation, kind }: Sandbox): string {
  return [template, isolation, { sandbox: "", mcp: "MCP", run: "run" }[kind]]
    .filter(Boolean)
    .join(" · ");
}

export function TaskFact({ id }: { id: string }) {
  return (
    <Fact name="Task">
      <a class="mono" href={href(["tasks", id])}>
        {id}
      </a>
    </Fact>
  );
}
