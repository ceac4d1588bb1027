import { useEffect, useRef, useState } from "preact/hooks";
import { messageOf } from "../data/api";
import * as format from "../format";
import { Button } from "../ui/parts";
import { Empty } from "../ui/states";
import { Text } from "../ui/text";

type Status = "opening" | "open" | { ending: string };

function Shell({ id, isShown, restart }: { id: string; isShown: boolean; restart: () => void }) {
  const screen = useRef<HTMLDivElement>(null);
  const [status, setStatus] = useState<Status>("opening");

  useEffect(() => {
    const stop = new AbortController();
    async function run() {
      const { runShell } = await import("../terminal/shell");
      if (!screen.current) return;
      const code = await runShell(id, screen.current, stop.signal, () => setStatus("open"));
      setStatus({
        ending: code === null ? "The shell was killed." : `The shell exited with status ${code}.`,
      });
    }
    run().catch((error) => setStatus({ ending: format.capitalised(messageOf(error)) }));
    return () => stop.abort();
  }, []);
  useEffect(() => {
    if (isShown && status === "open") screen.current?.querySelector("textarea")?.focus();
  }, [isShown, status]);

  return (
    <>
      <div class="toolbar">
        <p class="faint" role="status">
          {status === "opening" && "Starting a shell…"}
          {status === "open" && (
            <>
              <kbd>Ctrl+Shift+X</kbd> moves the focus out. The shell ends when you leave this
              sandbox.
            </>
          )}
          {typeof status === "object" && <Text>{status.ending}</Text>}
        </p>
        <span class={typeof status === "object" ? "end" : "end invisible"}>
          <Button icon="refresh" onClick={restart}>
            New shell
          </Button>
        </span>
      </div>
      <div class="terminal-frame">
        <div class="screen" ref={screen} />
      </div>
    </>
  );
}

/** The shell starts on a click, so that following a link never starts a process in a sandbox. */
export function Terminal({ id, isShown }: { id: string; isShown: boolean }) {
  const [starts, setStarts] = useState(0);
  const start = () => setStarts(starts + 1);

  return (
    <section class="fill" aria-label="Terminal" hidden={!isShown}>
      {starts > 0 ? (
        <Shell key={starts} id={id} isShown={isShown} restart={start} />
      ) : (
        <Empty icon="terminal" title="A shell in this sandbox">
          <p>
            The log records that it was opened, and not what is typed. The guest controls all that
            it shows.
          </p>
          <Button kind="primary" onClick={start}>
            Open a terminal
          </Button>
        </Empty>
      )}
    </section>
  );
}
