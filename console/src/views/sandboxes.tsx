import { useMemo } from "preact/hooks";
import { getAll, LIST_MAX } from "../data/api";
import { useResource } from "../data/resource";
import type { Approval, Sandbox, Session } from "../data/types";
import * as format from "../format";
import { go, href, useRoute } from "../router";
import { Badge, Filter, Notice, PageHead, Relative, Search } from "../ui/parts";
import { Empty, Loaded, NoMatch } from "../ui/states";
import { type Column, Table } from "../ui/table";
import { Text, TextBlock } from "../ui/text";
import { MEASURES, metadataOf, originOf, State, stateName, Usage } from "./sandbox-parts";

const USAGE_EVERY_MS = 3000;
const LISTED_EVENTS = ["sandbox", "lifecycle", "command", "result"];

function searchText(sandbox: Sandbox): string {
  const { sandboxID, owner, taskID, command } = sandbox;
  const words = [sandboxID, owner, taskID, command?.text, originOf(sandbox), stateName(sandbox)];
  return [...words, ...metadataOf(sandbox)].join(" ");
}

function Name({ sandbox }: { sandbox: Sandbox }) {
  return (
    <>
      <a class="line mono id" href={href(["sandboxes", sandbox.sandboxID])} tabIndex={-1}>
        {sandbox.sandboxID}
      </a>
      <span class="line faint">
        <Text>{originOf(sandbox)}</Text>
      </span>
    </>
  );
}

function Activity({ sandbox, questions }: { sandbox: Sandbox; questions: number }) {
  const { command, state, endAt } = sandbox;
  return (
    <>
      <span class="line">
        {questions > 0 && <Badge tone="warn">{format.number(questions)} waiting</Badge>}
        {command && (
          <code>
            <Text>{command.text}</Text>
          </code>
        )}
        {!command && state !== "ended" && <span class="faint">Idle</span>}
        {state === "ended" && <span class="faint">Ended {endAt && <Relative time={endAt} />}</span>}
      </span>
      <span class="line faint">
        <Text>{metadataOf(sandbox).join(" · ")}</Text>
      </span>
    </>
  );
}

function columnsFor(waiting: Approval[], hasEnded: boolean): Column<Sandbox>[] {
  const questionsOf = ({ sandboxID }: Sandbox) =>
    waiting.filter((approval) => approval.sandboxID === sandboxID).length;
  return [
    {
      name: "Sandbox",
      width: 184,
      sortBy: (row) => row.sandboxID,
      cell: (row) => <Name sandbox={row} />,
    },
    {
      name: "State",
      width: hasEnded ? 148 : 112,
      sortBy: stateName,
      cell: (row) => <State sandbox={row} />,
    },
    {
      name: "Owner",
      width: 96,
      needs: 900,
      sortBy: (row) => row.owner ?? "",
      cell: (row) => <Text>{row.owner}</Text>,
    },
    {
      name: "Command and metadata",
      needs: 480,
      sortBy: (row) => row.command?.text ?? "",
      cell: (row) => <Activity sandbox={row} questions={questionsOf(row)} />,
    },
    ...MEASURES.map((measure) => ({
      name: measure.name,
      width: 88,
      needs: measure.key === "disk" ? 800 : 680,
      sortBy: (row: Sandbox) => row.usage?.[measure.key] ?? -1,
      cell: (row: Sandbox) => <Usage sandbox={row} measure={measure} />,
    })),
    {
      name: "Started",
      width: 104,
      needs: 1080,
      sortBy: (row) => Date.parse(row.startedAt),
      cell: (row) => <Relative time={row.startedAt} />,
    },
  ];
}

function summary(sandboxes: Sandbox[]): string {
  const counts = ["running", "paused", "ended"].flatMap((state) => {
    const count = sandboxes.filter((sandbox) => sandbox.state === state).length;
    return count ? [`${format.number(count)} ${state}`] : [];
  });
  const total = (key: "cpus" | "memory") =>
    sandboxes.reduce((sum, { usage }) => sum + (usage?.[key] ?? 0), 0);
  const use = [`${format.cpu(total("cpus"))} CPU`, `${format.size(total("memory"))} of memory`];
  return [...counts, ...(total("memory") ? use : [])].join(" · ");
}

function NoSandboxes({ show, session }: { show: string; session: Session }) {
  if (show === "ended")
    return (
      <Empty icon="box" title="No sandbox has ended lately">
        <p>One that ends is listed here with the cause, and keeps its log.</p>
      </Empty>
    );
  return (
    <Empty icon="box" title="No sandbox is running">
      <p>One appears here as soon as an SDK, an MCP client or this command starts it.</p>
      <TextBlock>{`${session.owner === null ? "sudo " : ""}cloche create base`}</TextBlock>
      {!show && <a href={href(["sandboxes"], { show: "ended" })}>See those that have ended</a>}
    </Empty>
  );
}

export function Sandboxes({ session, waiting }: { session: Session; waiting: Approval[] }) {
  const { show = "", q = "" } = useRoute().query;
  const list = useResource(
    show ? "all" : "active",
    (signal) => getAll<Sandbox>("/cloche/v1/sandboxes", show ? { all: true } : {}, signal),
    { after: ({ event }) => LISTED_EVENTS.includes(event), everyMs: USAGE_EVERY_MS },
  );
  const listed = useMemo(
    () => (list.data ?? []).filter(({ state }) => show !== "ended" || state === "ended"),
    [list.data, show],
  );
  const rows = useMemo(() => {
    const matches = format.matcher(q);
    return q ? listed.filter((sandbox) => matches(searchText(sandbox))) : listed;
  }, [listed, q]);

  function content() {
    if (listed.length === 0) return <NoSandboxes show={show} session={session} />;
    if (rows.length === 0) return <NoMatch />;
    return (
      <Table
        label="Sandboxes"
        columns={columnsFor(waiting, show !== "")}
        rows={rows}
        rowHeight={56}
        keyOf={(row) => row.sandboxID}
        onOpen={(row) => go(href(["sandboxes", row.sandboxID]))}
      />
    );
  }

  return (
    <>
      <PageHead title="Sandboxes">
        <p class="faint">{summary(rows)}</p>
      </PageHead>
      <div class="toolbar">
        <Search label="Search sandboxes" />
        <Filter label="State" options={{ "": "Active", ended: "Ended", all: "All" }} />
      </div>
      <Loaded resource={list} what="the sandboxes">
        {content}
      </Loaded>
      {(list.data?.length ?? 0) >= LIST_MAX && (
        <Notice tone="info">
          These are the newest {format.number(LIST_MAX)}. <code>cloche ls --all</code> lists them
          all.
        </Notice>
      )}
    </>
  );
}
