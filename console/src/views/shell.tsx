/** The frame around every view of a session, and the choice of view. */
import { useEffect, useRef } from "preact/hooks";
import { get } from "../data/api";
import { useCell } from "../data/cell";
import { followEvents, link } from "../data/events";
import { type Resource, useResource } from "../data/resource";
import { signOut } from "../data/session";
import type { Approval, Session } from "../data/types";
import * as format from "../format";
import { href, useRoute } from "../router";
import { chooseTheme, THEMES, theme } from "../theme";
import { Icon, type IconName, Logo } from "../ui/icon";
import { Button, useTitle } from "../ui/parts";
import { Empty } from "../ui/states";
import { Text } from "../ui/text";
import { Toasts, toastFailure } from "../ui/toasts";
import { Approvals } from "./approvals";
import { SandboxPage } from "./sandbox";
import { Sandboxes } from "./sandboxes";
import { Shortcuts } from "./shortcuts";
import { TaskPage } from "./task";
import { Templates } from "./templates";

/** A question that expires leaves no event. */
const APPROVALS_EVERY_MS = 10_000;
const PAGES: Record<string, IconName> = {
  sandboxes: "box",
  approvals: "inbox",
  templates: "layers",
};
const THEME_ICONS = { system: "screen", light: "sun", dark: "moon" } as const;

function ThemeSwitch() {
  const chosen = useCell(theme);
  return (
    <fieldset class="segments themes" aria-label="Theme">
      {THEMES.map((name) => (
        <button
          type="button"
          key={name}
          aria-label={`${format.capitalised(name)} theme`}
          title={`${format.capitalised(name)} theme`}
          aria-pressed={name === chosen}
          onClick={() => chooseTheme(name)}
        >
          <Icon name={THEME_ICONS[name]} />
        </button>
      ))}
    </fieldset>
  );
}

function Account({ session }: { session: Session }) {
  const { owner, canApprove, canAct } = session;
  const role =
    owner === null ? "All owners" : canApprove ? "Approver" : canAct ? "Agent's key" : "Reader";
  return (
    <div class="account">
      <p title={`This session ends on ${format.date(session.expiresAt)}`}>
        <strong>
          <Text>{owner ?? "Operator"}</Text>
        </strong>
        <span class="faint">{role}</span>
      </p>
      <Button
        kind="quiet"
        icon="exit"
        label="Sign out"
        onClick={() => signOut().catch((error) => toastFailure("sign out", error))}
      />
    </div>
  );
}

function Sidebar({ session, page, waiting }: { session: Session; page: string; waiting: number }) {
  const state = useCell(link);
  return (
    <header class="sidebar">
      <div class="brand">
        <Logo />
        <strong>Cloche</strong>
        <span class={`link ${state}`}>{state === "live" ? "Live" : "Connecting"}</span>
      </div>
      <nav aria-label="Main">
        {Object.entries(PAGES).map(([name, icon]) => (
          <a key={name} href={href([name])} aria-current={name === page ? "page" : undefined}>
            <Icon name={icon} />
            <span class="name">{format.capitalised(name)}</span>
            {name === "approvals" && waiting > 0 && (
              <span class="count">{format.number(waiting)}</span>
            )}
          </a>
        ))}
      </nav>
      <div class="settings">
        <ThemeSwitch />
        <Shortcuts />
      </div>
      <Account session={session} />
      <div role="status" class="announcer">
        {state === "reconnecting" && (
          <p class="banner">Reconnecting to the server. What you see may be out of date.</p>
        )}
        {waiting > 0 && <p class="unseen">{format.plural(waiting, "question")} waiting</p>}
      </div>
    </header>
  );
}

function View({ session, approvals }: { session: Session; approvals: Resource<Approval[]> }) {
  const [page = "sandboxes", id, tab] = useRoute().path;
  const waiting = approvals.data ?? [];

  if (page === "sandboxes" && id)
    return <SandboxPage key={id} id={id} tab={tab} session={session} waiting={waiting} />;
  if (page === "sandboxes") return <Sandboxes session={session} waiting={waiting} />;
  if (page === "approvals") return <Approvals session={session} approvals={approvals} />;
  if (page === "tasks" && id) return <TaskPage key={id} id={id} tab={tab} />;
  if (page === "templates") return <Templates />;
  return (
    <Empty icon="search" title="There is no such page">
      <a href={href(["sandboxes"])}>Go to sandboxes</a>
    </Empty>
  );
}

export function Shell({ session }: { session: Session }) {
  const [page = "sandboxes", id] = useRoute().path;
  const main = useRef<HTMLElement>(null);
  const approvals = useResource<Approval[]>(
    "approvals",
    async (signal) => (session.canApprove ? get("/cloche/v1/approvals", signal) : []),
    {
      after: ({ event }) => ["ask", "approval", "lifecycle"].includes(event),
      everyMs: APPROVALS_EVERY_MS,
      whenHidden: true,
    },
  );
  const waiting = approvals.data?.length ?? 0;
  const name = id ?? format.capitalised(page);

  useTitle(waiting ? `(${waiting}) ${name}` : name);
  useEffect(() => main.current?.focus(), [page, id]);
  useEffect(() => {
    const stop = new AbortController();
    followEvents(stop.signal);
    return () => stop.abort();
  }, []);

  return (
    <div class="shell">
      <Sidebar session={session} page={page} waiting={waiting} />
      <main ref={main} tabIndex={-1}>
        <View session={session} approvals={approvals} />
      </main>
      <Toasts />
    </div>
  );
}
