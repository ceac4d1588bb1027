import { useEffect, useRef, useState } from "preact/hooks";
import { ApiError, messageOf } from "./api";
import { sleep } from "./clock";
import { type Change, onNews } from "./events";

const LEAST_REST_MS = 200;
const RETRY_MS = 3000;

export interface Resource<T> {
  /** The last answer. It stays when a later load fails. */
  data: T | undefined;
  error: ApiError | undefined;
  reload: () => void;
}

interface Freshness {
  /** Whether this change calls for another load. */
  after?: (change: Change) => boolean;
  everyMs?: number;
  /** Also load while the tab is hidden. */
  whenHidden?: boolean;
}

/**
 * Returns a function that asks for `work` to be done again. Requests that come meanwhile become
 * one, and it rests for as long as it worked, so a flood of events cannot keep the server busy.
 */
function coalesce(work: () => Promise<void>): () => void {
  let isWanted = false;
  let isBusy = false;
  return async () => {
    isWanted = true;
    if (isBusy) return;
    isBusy = true;
    while (isWanted) {
      isWanted = false;
      const began = performance.now();
      await work();
      // A hidden tab's timers may fire only once a minute.
      if (!document.hidden) await sleep(Math.max(LEAST_REST_MS, performance.now() - began));
    }
    isBusy = false;
  };
}

/** Loads something and keeps it fresh. When `key` changes, it starts again with nothing. */
export function useResource<T>(
  key: string,
  load: (signal: AbortSignal, previous: T | undefined) => Promise<T>,
  freshness: Freshness = {},
): Resource<T> {
  const [state, setState] = useState<{ key: string; data?: T; error?: ApiError }>({ key });
  const latest = useRef({ load, freshness });
  const refresh = useRef(() => {});
  latest.current = { load, freshness };

  useEffect(() => {
    const stop = new AbortController();
    const { signal } = stop;
    let data: T | undefined;
    let timer = 0;

    const reload = coalesce(async () => {
      let { everyMs, whenHidden } = latest.current.freshness;
      if (signal.aborted || (document.hidden && !whenHidden && data !== undefined)) return;
      clearTimeout(timer);
      try {
        data = await latest.current.load(signal, data);
        if (!signal.aborted) setState({ key, data });
      } catch (thrown) {
        const error = thrown instanceof ApiError ? thrown : new ApiError(0, messageOf(thrown));
        if (!signal.aborted) setState({ key, data, error });
        if (error.status === 0 || error.status >= 429) everyMs = RETRY_MS;
      }
      if (everyMs) timer = setTimeout(reload, everyMs);
    });
    const stopListening = onNews((news) => {
      const { after } = latest.current.freshness;
      if (after && (news === "unknown" || news.some(after))) reload();
    });
    document.addEventListener("visibilitychange", reload, { signal });
    refresh.current = reload;
    reload();
    return () => {
      stop.abort();
      stopListening();
    };
  }, [key]);

  const { data, error } = state.key === key ? state : { data: undefined, error: undefined };
  return { data, error, reload: () => refresh.current() };
}
