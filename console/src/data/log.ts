import { useEffect } from "preact/hooks";
import { readLines, request, sandboxPath } from "./api";
import { type Resource, useResource } from "./resource";
import type { Entry, Sandbox } from "./types";

const FIRST_PAGE = 500;
const EARLIER_PAGE = 20_000;

export interface Log {
  /** Oldest first. */
  entries: Entry[];
  /** False while earlier entries are still to be loaded. */
  isWhole: boolean;
}

async function fetchEntries(id: string, query: string, signal: AbortSignal): Promise<Entry[]> {
  const response = await request("GET", sandboxPath(id, `/log?${query}`), { signal });
  const batches: Entry[][] = [];
  for await (const batch of readLines<Entry>(response)) batches.push(batch);
  return batches.flat();
}

/** Adds what is new, and one page of what came before. The newest entries so appear at once. */
async function extend(id: string, log: Log | undefined, signal: AbortSignal): Promise<Log> {
  const first = log?.entries[0];
  const last = log?.entries.at(-1);
  if (!log || !first || !last) {
    const entries = await fetchEntries(id, `last=${FIRST_PAGE}`, signal);
    return { entries, isWhole: entries.length < FIRST_PAGE };
  }
  const [earlier, later] = await Promise.all([
    log.isWhole ? [] : fetchEntries(id, `before=${first.seq}&last=${EARLIER_PAGE}`, signal),
    fetchEntries(id, `after=${last.seq}`, signal),
  ]);
  if (log.isWhole && later.length === 0) return log;
  return { entries: [...earlier, ...log.entries, ...later], isWhole: earlier.length === 0 };
}

export function useLog({ sandboxID, taskID }: Sandbox): Resource<Log> {
  const log = useResource<Log>(sandboxID, (signal, known) => extend(sandboxID, known, signal), {
    after: ({ sandbox, task }) =>
      sandbox ? sandbox === sandboxID : task === (taskID ?? sandboxID),
  });
  useEffect(() => {
    if (log.data?.isWhole === false) log.reload();
  }, [log.data]);
  return log;
}
