import { useMemo } from "preact/hooks";
import type { Log } from "../data/log";
import type { Resource } from "../data/resource";
import * as format from "../format";
import { setQuery, useRoute } from "../router";
import { Icon } from "../ui/icon";
import { Badge, Button, Fact, Filter, Moment, Search } from "../ui/parts";
import { Empty, Loaded, NoMatch } from "../ui/states";
import { type Column, Table } from "../ui/table";
import { Text, TextBlock } from "../ui/text";
import { type Step, stepsOf, wordingOf } from "./steps";

const FILTERS: Record<string, (step: Step) => boolean> = {
  commands: ({ entry }) => entry.event === "command",
  files: ({ entry }) => ["input", "artifact", "mount", "patch", "read"].includes(entry.event),
  approvals: ({ entry }) => ["ask", "approval", "call"].includes(entry.event),
  problems: (step) => wordingOf(step).outcome?.[0] === "bad",
};

function searchText(step: Step): string {
  const { kind, text, note, outcome } = wordingOf(step);
  return `${kind} ${text} ${note ?? ""} ${outcome?.[1] ?? ""}`;
}

function Kind({ step }: { step: Step }) {
  const { icon, kind } = wordingOf(step);
  return (
    <span class="kind">
      <Icon name={icon} />
      <Text>{kind}</Text>
    </span>
  );
}

function What({ step }: { step: Step }) {
  const { text, note, icon } = wordingOf(step);
  return (
    <>
      <span class={icon === "box" ? undefined : "mono"}>
        <Text>{text}</Text>
      </span>
      {note && (
        <span class="faint note">
          <Text>{note}</Text>
        </span>
      )}
    </>
  );
}

export function Outcome({ step, hasEnded }: { step: Step; hasEnded: boolean }) {
  const isRunning = step.entry.event === "command" && !hasEnded;
  const [tone, label] =
    wordingOf(step).outcome ?? (isRunning ? (["info", "Running"] as const) : []);
  return tone ? (
    <Badge tone={tone}>
      <Text>{label}</Text>
    </Badge>
  ) : null;
}

function columnsFor(hasEnded: boolean): Column<Step>[] {
  return [
    { name: "Time", width: 112, needs: 480, cell: ({ entry }) => <Moment time={entry.time} /> },
    { name: "Event", width: 124, needs: 580, cell: (step) => <Kind step={step} /> },
    { name: "What", cell: (step) => <What step={step} /> },
    { name: "Outcome", width: 148, cell: (step) => <Outcome step={step} hasEnded={hasEnded} /> },
    {
      name: "Took",
      width: 88,
      needs: 760,
      cell: ({ sequels: [result] }) =>
        result?.duration_ms !== undefined && format.duration(result.duration_ms),
    },
  ];
}

function close() {
  setQuery({ entry: "" });
  document.querySelector<HTMLElement>("[role=grid]")?.focus();
}

function StepDetails({ step }: { step: Step }) {
  const { entry, sequels } = step;
  const { kind, text, note } = wordingOf(step);
  return (
    <aside class="panel" aria-label="Entry">
      <header>
        <h2>
          <Text>{kind}</Text>
        </h2>
        <Button kind="quiet" icon="close" label="Close the entry" onClick={close} />
      </header>
      {text && <TextBlock>{text}</TextBlock>}
      <dl class="facts">
        <Fact name="Time">{format.date(entry.time)}</Fact>
        <Fact name="Labels held">
          <Text>{entry.holds?.join(", ") || "none"}</Text>
        </Fact>
      </dl>
      {note && (
        <p>
          <Text>{format.capitalised(note)}</Text>
        </p>
      )}
      <h3>In the log</h3>
      {[entry, ...sequels].map((line) => (
        <TextBlock key={line.seq}>{JSON.stringify(line, null, 2)}</TextBlock>
      ))}
    </aside>
  );
}

/** A table of steps, narrowed by the search, with the one that is open beside it. */
export function Steps({
  label,
  steps,
  columns,
}: {
  label: string;
  steps: Step[];
  columns: Column<Step>[];
}) {
  const { q = "", entry } = useRoute().query;
  const rows = useMemo(() => {
    const matches = format.matcher(q);
    return q ? steps.filter((step) => matches(searchText(step))) : steps;
  }, [steps, q]);
  const open = entry ? rows.find((step) => step.entry.seq === Number(entry)) : undefined;

  if (rows.length === 0) return <NoMatch />;
  return (
    // biome-ignore lint/a11y/noStaticElementInteractions: the key comes from the table or the panel
    <div class="split" onKeyDown={({ key }) => key === "Escape" && close()}>
      <Table
        label={label}
        columns={columns}
        rows={rows}
        keyOf={(step) => step.entry.seq}
        openKey={open?.entry.seq}
        onOpen={(step) => setQuery({ entry: `${step.entry.seq}` })}
      />
      {open && <StepDetails step={open} />}
    </div>
  );
}

export function Timeline({ log, hasEnded }: { log: Resource<Log>; hasEnded: boolean }) {
  const { show = "" } = useRoute().query;
  const { entries = [], isWhole = true } = log.data ?? {};
  const steps = useMemo(() => {
    const [all, passes] = [stepsOf(entries), FILTERS[show]];
    return passes ? all.filter(passes) : all;
  }, [log.data, show]);
  const options = Object.keys(FILTERS).map((name) => [name, format.capitalised(name)]);

  return (
    <>
      <div class="toolbar">
        <Search label="Search the timeline" />
        <Filter label="Kind of event" options={{ "": "All", ...Object.fromEntries(options) }} />
        <p class="faint end">
          {log.data && format.plural(entries.length, "entry", "entries")}
          {!isWhole && ", loading earlier ones…"}
        </p>
      </div>
      <Loaded resource={log} what="the log">
        {() =>
          entries.length ? (
            <Steps label="Timeline" steps={steps} columns={columnsFor(hasEnded)} />
          ) : (
            <Empty icon="list" title="Nothing has been logged" />
          )
        }
      </Loaded>
    </>
  );
}
