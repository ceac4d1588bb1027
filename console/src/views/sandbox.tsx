/** One sandbox: its facts, its actions and its tabs. */
import { useRef } from "preact/hooks";
import { get, sandboxPath } from "../data/api";
import type { Change } from "../data/events";
import { useLog } from "../data/log";
import { useResource } from "../data/resource";
import type { Approval, Sandbox, Session } from "../data/types";
import * as format from "../format";
import { href, useRoute } from "../router";
import type { IconName } from "../ui/icon";
import { Fact, Notice, Relative, Tabs } from "../ui/parts";
import { Empty, Loaded } from "../ui/states";
import { Text } from "../ui/text";
import { Actions } from "./actions";
import { Charts } from "./charts";
import { Files } from "./files";
import { Network } from "./network";
import { Policy } from "./policy";
import { describeCause, MEASURES, metadataOf, originOf, State, TaskFact } from "./sandbox-parts";
import { TaskPage } from "./task";
import { Terminal } from "./terminal";
import { Timeline } from "./timeline";

const USAGE_EVERY_MS = 3000;
const TABS: Record<string, IconName> = {
  timeline: "list",
  network: "globe",
  policy: "shield",
  usage: "chart",
  files: "folder",
  terminal: "terminal",
};

function Facts({ sandbox }: { sandbox: Sandbox }) {
  const { owner, startedAt, endAt, state, usage, limits } = sandbox;
  return (
    <dl class="facts in-columns">
      <Fact name="Owner">
        <Text>{owner}</Text>
      </Fact>
      <Fact name="Template">
        <Text>{originOf(sandbox)}</Text>
      </Fact>
      <Fact name="Started">
        <Relative time={startedAt} />
      </Fact>
      {endAt && state !== "paused" && (
        <Fact name={state === "ended" ? "Ended" : "Times out"}>
          <Relative time={endAt} />
        </Fact>
      )}
      {usage &&
        MEASURES.map(({ key, name, show }) => (
          <Fact key={key} name={name}>
            {show(usage[key] ?? 0)}{" "}
            {!!limits?.[key] && <span class="faint">of {show(limits[key])}</span>}
          </Fact>
        ))}
    </dl>
  );
}

/** Always one line, so that the tabs stay where they are while commands come and go. */
function Work({ sandbox }: { sandbox: Sandbox }) {
  const { taskID, state, command } = sandbox;
  const metadata = metadataOf(sandbox);
  return (
    <dl class="facts in-a-line">
      {taskID && <TaskFact id={taskID} />}
      {metadata.length > 0 && (
        <Fact name="Metadata">
          <Text>{metadata.join(" · ")}</Text>
        </Fact>
      )}
      {state !== "ended" && (
        <Fact name="Command">
          {command ? (
            <code>
              <Text>{command.text}</Text>
            </code>
          ) : (
            <span class="faint">Idle</span>
          )}
        </Fact>
      )}
    </dl>
  );
}

/** Why the files and the terminal cannot be used, if they cannot. */
function whyClosed({ state, kind }: Sandbox, { canAct }: Session): string | undefined {
  if (state === "ended") return "This sandbox has ended, and its files and processes are gone.";
  if (!canAct) return "An approver's session can watch a sandbox, but cannot enter or change it.";
  if (kind !== "sandbox") return "Only the program that started this sandbox can enter it.";
  return state === "paused" ? "This sandbox is paused. Resume it first." : undefined;
}

interface Props {
  tab?: string;
  session: Session;
  waiting: Approval[];
}

function Details({ sandbox, tab = "", session, waiting }: Props & { sandbox: Sandbox }) {
  const { sandboxID: id, taskID, state, cause } = sandbox;
  const path = sandboxPath(id);
  const concerns = (change: Change) =>
    change.sandbox ? change.sandbox === id : change.task === taskID;
  const shown = tab in TABS ? tab : "timeline";
  const log = useLog(path, concerns);
  const closed = whyClosed(sandbox, session);
  const questions = waiting.filter(({ sandboxID }) => sandboxID === id).length;
  const ending = describeCause(cause);
  // Once opened, the terminal stays, so that its shell outlives a look at another tab.
  const hasTerminal = useRef(false);
  hasTerminal.current = !closed && (hasTerminal.current || shown === "terminal");

  return (
    <>
      <header class="page-head">
        <h1 class="mono">{id}</h1>
        <State sandbox={sandbox} />
        {questions > 0 && (
          <a class="badge warn" href={href(["approvals"])}>
            {format.plural(questions, "question")} waiting
          </a>
        )}
        <Actions sandbox={sandbox} canAct={session.canAct} />
      </header>
      {state === "ended" && ending.tone !== "plain" && (
        <Notice tone={ending.tone}>{ending.meaning}</Notice>
      )}
      <Facts sandbox={sandbox} />
      <Work sandbox={sandbox} />
      <Tabs tabs={TABS} under={["sandboxes", id]} shown={shown} />
      {shown === "timeline" && <Timeline log={log} hasEnded={state === "ended"} />}
      {shown === "network" && <Network log={log} />}
      {shown === "policy" && <Policy id={id} path={path} concerns={concerns} />}
      {shown === "usage" && <Charts sandbox={sandbox} />}
      {shown === "files" && !closed && <Files id={id} />}
      {(shown === "files" || shown === "terminal") && closed && (
        <Empty icon={shown === "files" ? "folder" : "terminal"} title="Not available">
          <p>{closed}</p>
        </Empty>
      )}
      {hasTerminal.current && <Terminal key="terminal" id={id} isShown={shown === "terminal"} />}
    </>
  );
}

export function SandboxPage({ id, ...props }: Props & { id: string }) {
  const resource = useResource(id, (signal) => get<Sandbox>(sandboxPath(id), signal), {
    after: ({ sandbox, event }) => sandbox === id && event !== "network",
    everyMs: USAGE_EVERY_MS,
  });

  const { task } = useRoute().query;
  const isMissing = !resource.data && resource.error?.status === 404;

  // The sandbox of a `cloche run` on the host is known only from its task's log.
  if (isMissing && task) return <TaskPage id={task} />;
  if (isMissing)
    return (
      <Empty icon="search" title="There is no such sandbox">
        <p>It may belong to another owner, or have ended so long ago that its log is gone.</p>
        <a href={href(["sandboxes"])}>Go to sandboxes</a>
      </Empty>
    );
  return (
    <Loaded resource={resource} what="the sandbox">
      {(sandbox) => <Details sandbox={sandbox} {...props} />}
    </Loaded>
  );
}
