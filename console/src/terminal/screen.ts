import "./adopted-style";
import { FitAddon } from "@xterm/addon-fit";
import { Terminal } from "@xterm/xterm";

const OSC_HYPERLINK = 8;
const SCROLLBACK_LINES = 5000;

/** Returns whether xterm.js should handle the key. Tab belongs to the shell, so one key leaves. */
function filterKey(terminal: Terminal, event: KeyboardEvent): boolean {
  if (!event.ctrlKey || !event.shiftKey || event.type !== "keydown") return true;
  if (event.code === "KeyX") document.querySelector<HTMLElement>(".tabs [aria-current]")?.focus();
  else if (event.code === "KeyC") navigator.clipboard?.writeText(terminal.getSelection());
  else return true;
  event.preventDefault();
  return false;
}

/**
 * A terminal that fills `parent` until `signal` is aborted. A guest's output can only draw on it:
 * links are dropped, and xterm.js reaches the clipboard and the window only with addons and options
 * that are not set here.
 */
export function openScreen(parent: HTMLElement, signal: AbortSignal): Terminal {
  const { fontFamily, color, backgroundColor } = getComputedStyle(parent);
  const terminal = new Terminal({
    fontFamily,
    fontSize: 13,
    lineHeight: 1.2,
    scrollback: SCROLLBACK_LINES,
    minimumContrastRatio: 4.5,
    theme: { foreground: color, background: backgroundColor },
  });
  const fit = new FitAddon();
  const observer = new ResizeObserver(() => parent.clientHeight > 0 && fit.fit());

  terminal.loadAddon(fit);
  terminal.parser.registerOscHandler(OSC_HYPERLINK, () => true);
  terminal.attachCustomKeyEventHandler((event) => filterKey(terminal, event));
  terminal.open(parent);
  fit.fit();
  observer.observe(parent);
  signal.addEventListener("abort", () => {
    observer.disconnect();
    terminal.dispose();
  });
  return terminal;
}
