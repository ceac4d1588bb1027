/**
 * The server's stream of events. A browser opens only six connections to a host, so one tab holds
 * a lock, reads the stream, and tells the others. When it closes, the next in line takes over.
 *
 * Views do not apply events to what they show. They load again when a change concerns them, so a
 * lost event can make a view late, but never wrong.
 */
import { readLines, request } from "./api";
import { Cell } from "./cell";
import { sleep } from "./clock";
import type { Entry } from "./types";

const RETRY_MS = 1000;
/** Several of the server's heartbeats. */
const SILENCE_MS = 45_000;

export type Change = Pick<Entry, "event" | "sandbox" | "task">;
/** "unknown" means that anything may have changed. */
export type News = Change[] | "unknown";
type Link = "connecting" | "live" | "reconnecting";
type Message = { link: Link } | { news: News } | "who reads?";

export const link = new Cell<Link>("connecting");
const listeners = new Set<(news: News) => void>();
const otherTabs = new BroadcastChannel("events");
let isReader = false;

export function onNews(listener: (news: News) => void): () => void {
  listeners.add(listener);
  return () => listeners.delete(listener);
}

/** For this tab alone. */
export function announce(news: News): void {
  for (const listener of listeners) listener(news);
}

function receive(message: Message): void {
  if (message === "who reads?") {
    if (isReader) otherTabs.postMessage({ link: link.value });
  } else if ("link" in message) {
    link.set(message.link);
  } else {
    announce(message.news);
  }
}
otherTabs.onmessage = ({ data }) => receive(data);

function tellEveryTab(message: Message): void {
  receive(message);
  otherTabs.postMessage(message);
}

function newsOf(entries: Entry[]): News {
  if (entries.some(({ event }) => event === "missed")) return "unknown";
  return entries.map(({ event, sandbox, task }) => ({ event, sandbox, task }));
}

async function read(signal: AbortSignal): Promise<void> {
  const silence = new AbortController();
  const watchSilence = () => setTimeout(() => silence.abort(), SILENCE_MS);
  let timer = watchSilence();
  let isFirst = true;

  isReader = true;
  try {
    const options = { signal: AbortSignal.any([signal, silence.signal]) };
    const response = await request("GET", "/cloche/v1/events", options);
    for await (const entries of readLines<Entry>(response)) {
      clearTimeout(timer);
      timer = watchSilence();
      if (isFirst) tellEveryTab({ link: "live" });
      if (isFirst || entries.length) tellEveryTab({ news: isFirst ? "unknown" : newsOf(entries) });
      isFirst = false;
    }
  } catch {
    // However the stream ended, the caller opens another.
  }
  clearTimeout(timer);
  silence.abort();
  isReader = false;
  if (!signal.aborted) tellEveryTab({ link: "reconnecting" });
}

/** Plain HTTP beyond localhost has no locks. There, each tab reads while it can be seen. */
async function readWhileVisible(signal: AbortSignal): Promise<void> {
  if (document.hidden) return;
  const hidden = new AbortController();
  document.addEventListener("visibilitychange", () => hidden.abort(), { signal: hidden.signal });
  await read(AbortSignal.any([signal, hidden.signal]));
  hidden.abort();
}

export async function followEvents(signal: AbortSignal): Promise<void> {
  otherTabs.postMessage("who reads?");
  while (!signal.aborted) {
    if (isSecureContext)
      await navigator.locks.request("events", { signal }, () => read(signal)).catch(() => {});
    else await readWhileVisible(signal);
    await sleep(RETRY_MS);
  }
}
