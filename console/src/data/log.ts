import { useEffect } from "preact/hooks";
import { readLines, request } from "./api";
import type { Change } from "./events";
import { type Resource, useResource } from "./resource";
import type { Entry } from "./types";

const FIRST_PAGE = 500;
const EARLIER_PAGE = 20_000;

export interface Log {
  /** Oldest first. */
  entries: Entry[];
  /** False while earlier entries are still to be loaded. */
  isWhole: boolean;
}

async function fetchEntries(path: string, query: string, signal: AbortSignal): Promise<Entry[]> {
  const response = await request("GET", `${path}/log?${query}`, { signal });
  const batches: Entry[][] = [];
  for await (const batch of readLines<Entry>(response)) batches.push(batch);
  return batches.flat();
}

/** Adds what is new, and one page of what came before. The newest entries so appear at once. */
async function extend(path: string, log: Log | undefined, signal: AbortSignal): Promise<Log> {
  const first = log?.entries[0];
  const last = log?.entries.at(-1);
  if (!log || !first || !last) {
    const entries = await fetchEntries(path, `last=${FIRST_PAGE}`, signal);
    return { entries, isWhole: entries.length < FIRST_PAGE };
  }
  const [earlier, later] = await Promise.all([
    log.isWhole ? [] : fetchEntries(path, `before=${first.seq}&last=${EARLIER_PAGE}`, signal),
    fetchEntries(path, `after=${last.seq}`, signal),
  ]);
  if (log.isWhole && later.length === 0) return log;
  return { entries: [...earlier, ...log.entries, ...later], isWhole: earlier.length === 0 };
}

/** `path` is a sandbox's or a task's, and `after` says whether a change may have added to it. */
export function useLog(path: string, after: (change: Change) => boolean): Resource<Log> {
  const log = useResource<Log>(path, (signal, known) => extend(path, known, signal), { after });
  useEffect(() => {
    if (log.data?.isWhole === false) log.reload();
  }, [log.data]);
  return log;
}
