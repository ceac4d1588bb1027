/** Pause, resume, fork, snapshot and kill, each after a confirmation; and the receipt. */
import type { ComponentChildren } from "preact";
import { useState } from "preact/hooks";
import { post, request, sandboxPath } from "../data/api";
import { announce } from "../data/events";
import type { Sandbox } from "../data/types";
import { href } from "../router";
import { Dialog } from "../ui/dialog";
import type { IconName } from "../ui/icon";
import { Button } from "../ui/parts";
import { save } from "../ui/save";
import { Text } from "../ui/text";
import { toast, toastFailure } from "../ui/toasts";

const TIMEOUTS_S = { "5 minutes": 300, "1 hour": 3600, "8 hours": 28_800, "1 day": 86_400 };
const DEFAULT_TIMEOUT_S = TIMEOUTS_S["1 hour"];

interface Operation {
  name: string;
  icon: IconName;
  applies: (sandbox: Sandbox) => boolean;
  explain: (sandbox: Sandbox) => string;
  hasTimeout?: true;
  destroys?: true;
  /** `path` is the sandbox's in E2B's API. Returns what to tell the person. */
  perform: (path: string, timeout: number) => Promise<ComponentChildren>;
}

const keepsMemory = ({ isolation }: Sandbox) => isolation !== "container";

async function fork(path: string, timeout: number) {
  type Result = { sandbox?: { sandboxID: string }; error?: { message: string } };
  const [result] = await post<Result[]>(`${path}/fork`, { timeout });
  if (!result?.sandbox) throw new Error(result?.error?.message);
  const { sandboxID } = result.sandbox;
  return (
    <>
      Forked as <a href={href(["sandboxes", sandboxID])}>{sandboxID}</a>
    </>
  );
}

async function snapshot(path: string) {
  const { snapshotID } = await post<{ snapshotID: string }>(`${path}/snapshots`);
  return <Text>{`Saved as the snapshot ${snapshotID}`}</Text>;
}

const OPERATIONS: Operation[] = [
  {
    name: "Pause",
    icon: "pause",
    applies: ({ state }) => state === "running",
    explain: () =>
      "Its processes stop where they are until it is resumed. Open connections are cut.",
    perform: (path) => post(`${path}/pause`).then(() => "Paused"),
  },
  {
    name: "Resume",
    icon: "play",
    applies: ({ state }) => state === "paused",
    explain: () => "It goes on from where it was paused.",
    hasTimeout: true,
    perform: (path, timeout) => post(`${path}/resume`, { timeout }).then(() => "Resumed"),
  },
  {
    name: "Fork",
    icon: "fork",
    applies: (sandbox) => sandbox.state === "running" && keepsMemory(sandbox),
    explain: () => "A new sandbox starts with a copy of this one's files, memory and processes.",
    hasTimeout: true,
    perform: fork,
  },
  {
    name: "Snapshot",
    icon: "camera",
    applies: ({ state }) => state === "running",
    explain: (sandbox) =>
      `Its files ${keepsMemory(sandbox) ? "and memory " : ""}are saved, and it goes on running. ` +
      "New sandboxes can start from the snapshot.",
    perform: snapshot,
  },
  {
    name: "Kill",
    icon: "stop",
    applies: ({ state }) => state !== "ended",
    explain: () => "Its processes and files are destroyed. Its log and its snapshots stay.",
    destroys: true,
    perform: (path) => request("DELETE", path).then(() => "Killed"),
  },
];

function Confirmation(props: { operation: Operation; sandbox: Sandbox; onClose: () => void }) {
  const { operation, sandbox, onClose } = props;
  const [seconds, setSeconds] = useState(DEFAULT_TIMEOUT_S);
  const [isBusy, setBusy] = useState(false);

  async function perform() {
    setBusy(true);
    try {
      toast(await operation.perform(`/sandboxes/${sandbox.sandboxID}`, seconds));
    } catch (error) {
      toastFailure(`${operation.name.toLowerCase()} the sandbox`, error);
    }
    announce("unknown");
    onClose();
  }

  return (
    <Dialog title={`${operation.name} this sandbox?`} onClose={onClose}>
      <p class="mono faint">{sandbox.sandboxID}</p>
      <p>{operation.explain(sandbox)}</p>
      {operation.hasTimeout && (
        <label class="field">
          Times out after
          <select
            value={seconds}
            onChange={(event) => setSeconds(Number(event.currentTarget.value))}
          >
            {Object.entries(TIMEOUTS_S).map(([name, value]) => (
              <option key={name} value={value}>
                {name}
              </option>
            ))}
          </select>
        </label>
      )}
      <div class="buttons">
        <Button onClick={onClose}>{isBusy ? "Close" : "Cancel"}</Button>
        <Button kind={operation.destroys ? "danger" : "primary"} isBusy={isBusy} onClick={perform}>
          {isBusy ? "Working…" : operation.name}
        </Button>
      </div>
    </Dialog>
  );
}

/** `path` is a sandbox's or a task's. */
export function Receipt({ id, path }: { id: string; path: string }) {
  async function download() {
    try {
      const response = await request("GET", `${path}/receipt`);
      save(`${id}.receipt`, await response.blob());
    } catch (error) {
      toastFailure("get the receipt", error);
    }
  }
  return (
    <Button icon="download" onClick={download}>
      Receipt
    </Button>
  );
}

export function Actions({ sandbox, canAct }: { sandbox: Sandbox; canAct: boolean }) {
  const [chosen, choose] = useState<Operation>();
  const offered = canAct && sandbox.kind === "sandbox" ? OPERATIONS : [];
  const close = () => choose((now) => (now === chosen ? undefined : now));

  return (
    <div class="buttons">
      <Receipt id={sandbox.sandboxID} path={sandboxPath(sandbox.sandboxID)} />
      {offered
        .filter(({ applies }) => applies(sandbox))
        .map((operation) => (
          <Button key={operation.name} icon={operation.icon} onClick={() => choose(operation)}>
            {operation.name}
          </Button>
        ))}
      {chosen && <Confirmation operation={chosen} sandbox={sandbox} onClose={close} />}
    </div>
  );
}
