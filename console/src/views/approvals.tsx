/**
 * The inbox. A button must never move under the pointer, or a person would answer a question that
 * they have not read. So new questions go to the end, and one that is settled keeps its place and
 * its size until the person clears it.
 */
import { useRef, useState } from "preact/hooks";
import type { Resource } from "../data/resource";
import type { Approval, Session } from "../data/types";
import * as format from "../format";
import { Button, Notice, PageHead } from "../ui/parts";
import { Empty, Loaded } from "../ui/states";
import { TextBlock } from "../ui/text";
import { Question } from "./question";

const SHOWN_MAX = 100;

function Inbox({ waiting, onClear }: { waiting: Approval[]; onClear: () => void }) {
  const shown = useRef(new Map<string, Approval>()).current;
  for (const approval of waiting.toSorted((a, b) => a.askedAt.localeCompare(b.askedAt))) {
    if (shown.size < SHOWN_MAX && !shown.has(approval.approvalID))
      shown.set(approval.approvalID, approval);
  }
  const waitingIds = new Set(waiting.map(({ approvalID }) => approvalID));
  const unshown = waiting.filter(({ approvalID }) => !shown.has(approvalID)).length;
  const settled = shown.size - (waiting.length - unshown);

  return (
    <div class="inbox">
      <PageHead title="Approvals">
        <p class="faint">{waiting.length ? `${format.number(waiting.length)} waiting` : ""}</p>
        <span class={settled ? "end" : "end invisible"}>
          <Button onClick={onClear}>Clear answered</Button>
        </span>
      </PageHead>
      {shown.size === 0 && (
        <Empty icon="inbox" title="Nothing is waiting">
          <p>
            A connection, a request or a tool call that needs a person appears here. To be asked
            about every host that no rule allows:
          </p>
          <TextBlock>cloche create --ask-unlisted base</TextBlock>
        </Empty>
      )}
      {[...shown].map(([id, approval]) => (
        <Question key={id} approval={approval} isWaiting={waitingIds.has(id)} />
      ))}
      {unshown > 0 && (
        <Notice tone="info">
          {format.number(unshown)} more will appear when you clear the answered questions.
        </Notice>
      )}
    </div>
  );
}

export function Approvals({
  session,
  approvals,
}: {
  session: Session;
  approvals: Resource<Approval[]>;
}) {
  const [clearings, setClearings] = useState(0);

  if (!session.canApprove)
    return (
      <>
        <PageHead title="Approvals" />
        <Empty icon="shield" title="This session cannot approve">
          <p>
            It was opened with an agent's key, and an agent must not answer its own questions. Sign
            in as the operator, or with an approver's key:
          </p>
          <TextBlock>{`sudo cloche key create --approver ${session.owner}`}</TextBlock>
        </Empty>
      </>
    );
  return (
    <Loaded resource={approvals} what="the approvals">
      {(waiting) => (
        <Inbox key={clearings} waiting={waiting} onClear={() => setClearings(clearings + 1)} />
      )}
    </Loaded>
  );
}
