/** A task's whole log, which also has its tool calls and each `cloche run` in it. */
import { get, taskPath } from "../data/api";
import type { Change } from "../data/events";
import { useLog } from "../data/log";
import { useResource } from "../data/resource";
import type { Task } from "../data/types";
import { Badge, Fact, Relative, Tabs } from "../ui/parts";
import { Loaded } from "../ui/states";
import { Text } from "../ui/text";
import { Receipt } from "./actions";
import { Network } from "./network";
import { Policy } from "./policy";
import { Timeline } from "./timeline";

const TABS = { timeline: "list", network: "globe", policy: "shield" } as const;

/** A sub-task's id is its task's, a dot and more. They share one log. */
function rootOf(id: string | undefined): string | undefined {
  return id?.split(".")[0];
}

function Details({ task, tab = "" }: { task: Task; tab?: string }) {
  const { taskID: id, owner, createdAt, prompt } = task;
  const path = taskPath(id);
  const concerns = (change: Change) => rootOf(change.task) === rootOf(id);
  const log = useLog(path, concerns);
  const shown = tab in TABS ? tab : "timeline";

  return (
    <>
      <header class="page-head">
        <h1 class="mono">{id}</h1>
        <Badge tone="plain">Task</Badge>
        <div class="buttons">
          <Receipt id={id} path={path} />
        </div>
      </header>
      <dl class="facts">
        <Fact name="Owner">
          <Text>{owner || "the operator"}</Text>
        </Fact>
        <Fact name="Created">
          <Relative time={createdAt} />
        </Fact>
        {prompt && (
          <Fact name="The user asked">
            <Text>{prompt}</Text>
          </Fact>
        )}
      </dl>
      <Tabs tabs={TABS} under={["tasks", id]} shown={shown} />
      {shown === "timeline" && <Timeline log={log} hasEnded={false} />}
      {shown === "network" && <Network log={log} />}
      {shown === "policy" && <Policy id={id} path={path} concerns={concerns} />}
    </>
  );
}

export function TaskPage({ id, tab }: { id: string; tab?: string }) {
  const resource = useResource(id, (signal) => get<Task>(taskPath(id), signal));
  return (
    <Loaded resource={resource} what="the task">
      {(task) => <Details task={task} tab={tab} />}
    </Loaded>
  );
}
