import { useEffect, useState } from "preact/hooks";
import { go, href } from "../router";
import { Dialog } from "../ui/dialog";
import { Button, Fact } from "../ui/parts";

const AFTER_G: Record<string, string> = { s: "sandboxes", a: "approvals", t: "templates" };
const HELP: [keys: string[], does: string][] = [
  [["g", "s"], "Go to sandboxes"],
  [["g", "a"], "Go to approvals"],
  [["g", "t"], "Go to templates"],
  [["/"], "Search"],
  [["j"], "Next row or question"],
  [["k"], "Previous row or question"],
  [["Enter"], "Open the row"],
  [["1 to 6"], "A sandbox's tabs"],
  [["Esc"], "Close, or leave the search"],
  [["Ctrl+Shift+X"], "Leave the terminal"],
  [["?"], "This help"],
];

function find(selector: string): HTMLElement[] {
  return [...document.querySelectorAll<HTMLElement>(selector)];
}

/** Moves among the page's stops: its table, which then takes these keys itself, or its questions. */
function step(by: number): void {
  const stops = find("[role=grid], .question");
  const at = stops.findIndex((stop) => stop.contains(document.activeElement));
  stops[Math.max(at + by, 0)]?.focus();
}

/** Returns whether the key meant anything. No key answers a question or changes a sandbox. */
function act(key: string, previous: string, showHelp: () => void): boolean {
  const page = previous === "g" && AFTER_G[key];
  if (page) go(href([page]));
  else if (key === "?") showHelp();
  else if (key === "/") find("[type=search]")[0]?.focus();
  else if (key === "j" || key === "k") step(key === "j" ? 1 : -1);
  else if (/^[1-9]$/.test(key)) find(".tabs a")[Number(key) - 1]?.click();
  else return false;
  return true;
}

/** Listens for the shortcuts, and draws the button that lists them. */
export function Shortcuts() {
  const [isOpen, setOpen] = useState(false);

  useEffect(() => {
    let previous = "";
    function onKeyDown(event: KeyboardEvent) {
      const target = event.target as HTMLElement;
      if (event.key === "Escape" && target.matches("[type=search]")) target.blur();
      if (event.ctrlKey || event.metaKey || event.altKey) return;
      if (target.closest("input, textarea, select, dialog")) return;
      if (act(event.key, previous, () => setOpen(true))) event.preventDefault();
      previous = event.key;
    }
    addEventListener("keydown", onKeyDown);
    return () => removeEventListener("keydown", onKeyDown);
  }, []);

  return (
    <>
      <Button
        kind="quiet"
        icon="keyboard"
        label="Keyboard shortcuts"
        onClick={() => setOpen(true)}
      />
      {isOpen && (
        <Dialog title="Keyboard shortcuts" onClose={() => setOpen(false)}>
          <dl class="shortcuts">
            {HELP.map(([keys, does]) => (
              <Fact key={does} name={does}>
                {keys.map((key) => (
                  <kbd key={key}>{key}</kbd>
                ))}
              </Fact>
            ))}
          </dl>
          <div class="buttons">
            <Button onClick={() => setOpen(false)}>Close</Button>
          </div>
        </Dialog>
      )}
    </>
  );
}
