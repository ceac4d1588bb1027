import { useMemo } from "preact/hooks";
import type { Log } from "../data/log";
import type { Resource } from "../data/resource";
import type { Entry } from "../data/types";
import * as format from "../format";
import { useRoute } from "../router";
import { Filter, Moment, Search } from "../ui/parts";
import { Empty, Loaded } from "../ui/states";
import type { Column } from "../ui/table";
import { Text } from "../ui/text";
import type { Step } from "./steps";
import { Outcome, Steps } from "./timeline";

const COLUMNS: Column<Step>[] = [
  { name: "Time", width: 112, needs: 480, cell: ({ entry }) => <Moment time={entry.time} /> },
  { name: "Verdict", width: 104, cell: (step) => <Outcome step={step} hasEnded /> },
  {
    name: "Target",
    sortBy: ({ entry }) => entry.target ?? "",
    cell: ({ entry }) => (
      <code>
        <Text>{entry.target}</Text>
        <span class="faint note">
          <Text>{entry.request}</Text>
        </span>
      </code>
    ),
  },
  {
    name: "Reason",
    needs: 680,
    cell: ({ entry }) => (
      <Text>{entry.reason ?? (entry.inward ? "a visitor to its port" : "")}</Text>
    ),
  },
  {
    name: "Times",
    width: 88,
    needs: 560,
    sortBy: ({ entry }) => entry.count ?? 1,
    cell: ({ entry }) => format.number(entry.count ?? 1),
  },
];

function summary(entries: Entry[]): string {
  const totals = { allow: 0, deny: 0, omitted: 0 };
  for (const { event, verdict, count = 1, counts } of entries) {
    if (event === "network" && (verdict === "allow" || verdict === "deny"))
      totals[verdict] += count;
    if (event === "omitted") totals.omitted += counts?.network ?? 0;
  }
  const omitted = totals.omitted ? ` · ${format.number(totals.omitted)} more only counted` : "";
  return `${format.number(totals.allow)} allowed · ${format.number(totals.deny)} denied${omitted}`;
}

export function Network({ log }: { log: Resource<Log> }) {
  const { show = "" } = useRoute().query;
  const entries = log.data?.entries ?? [];
  const decisions = useMemo(() => entries.filter(({ event }) => event === "network"), [log.data]);
  const totals = useMemo(() => summary(entries), [log.data]);
  const steps = useMemo(
    () =>
      decisions
        .filter(({ verdict }) => !show || verdict === show)
        .map((entry) => ({ entry, sequels: [] }))
        .reverse(),
    [decisions, show],
  );

  return (
    <Loaded resource={log} what="the log">
      {({ isWhole }) =>
        decisions.length === 0 && isWhole ? (
          <Empty icon="globe" title="No connection has been tried">
            <p>Each one appears here, with whether it was allowed and why not.</p>
          </Empty>
        ) : (
          <>
            <div class="toolbar">
              <Search label="Search the decisions" />
              <Filter label="Verdict" options={{ "": "All", allow: "Allowed", deny: "Denied" }} />
              <p class="faint end">{isWhole ? totals : "Loading earlier decisions…"}</p>
            </div>
            <Steps label="Network decisions" steps={steps} columns={COLUMNS} />
          </>
        )
      }
    </Loaded>
  );
}
