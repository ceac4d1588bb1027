import { get } from "../data/api";
import type { Change } from "../data/events";
import { useResource } from "../data/resource";
import type { Finding, LearntPolicy } from "../data/types";
import * as format from "../format";
import { Badge, Button, Moment, Notice } from "../ui/parts";
import { save } from "../ui/save";
import { Empty, Loaded } from "../ui/states";
import { type Column, Table } from "../ui/table";
import { Text, TextBlock } from "../ui/text";

const STATUSES: Record<Finding["status"], string> = {
  allowed: "Was allowed",
  tried: "Was tried, and no rule allowed it",
  refused: "Was denied",
  private: "Is a private address",
};

function Target({ finding }: { finding: Finding }) {
  const { target, requests, afterUntrusted, requestsAfterUntrusted, status, reason } = finding;
  return (
    <>
      <code class="line">
        <Text>{target}</Text>
        <span class="faint">
          <Text>{requests.join(", ")}</Text>
        </span>
      </code>
      <span class="line">
        {afterUntrusted && <Badge tone="warn">After untrusted data</Badge>}
        {!afterUntrusted && requestsAfterUntrusted > 0 && (
          <Badge tone="warn">
            {format.plural(requestsAfterUntrusted, "request")} after untrusted data
          </Badge>
        )}
        <span class="faint">
          <Text>{reason ? format.capitalised(reason) : STATUSES[status]}</Text>
        </span>
      </span>
    </>
  );
}

const COLUMNS: Column<Finding>[] = [
  {
    name: "Target",
    sortBy: ({ target }) => target,
    cell: (finding) => <Target finding={finding} />,
  },
  {
    name: "Policy",
    width: 104,
    sortBy: ({ proposed }) => Number(proposed),
    cell: ({ proposed }) => (
      <Badge tone={proposed ? "good" : "plain"}>{proposed ? "Allows" : "Left out"}</Badge>
    ),
  },
  {
    name: "Times",
    width: 80,
    needs: 480,
    sortBy: ({ count }) => count,
    cell: ({ count }) => format.number(count),
  },
  {
    name: "First",
    width: 112,
    needs: 600,
    sortBy: ({ firstAt }) => Date.parse(firstAt),
    cell: ({ firstAt }) => <Moment time={firstAt} />,
  },
];

function Review({ id, learnt }: { id: string; learnt: LearntPolicy }) {
  const { policy, findings, complete, notes } = learnt;
  const suspects = findings.filter(
    (each) => each.proposed && (each.afterUntrusted || each.requestsAfterUntrusted > 0),
  ).length;
  return (
    <>
      <div class="toolbar">
        <p class="faint">
          The narrowest policy that covers what it did or tried. Give the file to{" "}
          <code>--policy</code>.
        </p>
        <span class="end">
          <Button kind="primary" icon="download" onClick={() => save(`${id}.policy.json`, policy)}>
            Download the policy
          </Button>
        </span>
      </div>
      {suspects > 0 && (
        <Notice tone="warn">
          For {format.plural(suspects, "target")}, the policy allows something that was first asked
          for after untrusted data came in. That data may have chosen it, so check before you
          enforce it.
        </Notice>
      )}
      {notes.map((note) => (
        <Notice key={note} tone={complete ? "info" : "warn"}>
          <Text>{format.capitalised(note)}</Text>
        </Notice>
      ))}
      <div class="split">
        {findings.length ? (
          <Table
            label="Findings"
            columns={COLUMNS}
            rows={findings}
            rowHeight={56}
            keyOf={(row) => JSON.stringify([row.target, row.status, row.rule])}
          />
        ) : (
          <Empty icon="shield" title="It has needed no network">
            <p>So this policy allows nothing.</p>
          </Empty>
        )}
        <section class="panel" aria-label="Policy file">
          <h2>Policy file</h2>
          <TextBlock>{policy}</TextBlock>
        </section>
      </div>
    </>
  );
}

export function Policy({
  id,
  path,
  concerns,
}: {
  id: string;
  path: string;
  concerns: (change: Change) => boolean;
}) {
  const learnt = useResource(path, (signal) => get<LearntPolicy>(`${path}/policy`, signal), {
    after: (change) => concerns(change) && ["network", "approval"].includes(change.event),
  });
  return (
    <Loaded resource={learnt} what="the learnt policy">
      {(data) => <Review id={id} learnt={data} />}
    </Loaded>
  );
}
