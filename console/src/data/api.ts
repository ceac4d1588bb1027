import { Cell } from "./cell";
import { noteServerDate } from "./clock";

export const SESSION_PATH = "/console/session";
/**
 * Where the session's second half is kept. A browser sends the cookie to every port of a host, but
 * keeps its storage to one origin.
 */
export const PROOF_KEY = "proof";
const PAGE_SIZE = 1000;
/** A list stops here, which is far more than a person reads. `cloche ls` has the rest. */
export const LIST_MAX = 20_000;

export class ApiError extends Error {
  /** 0 if no answer came. */
  readonly status: number;

  constructor(status: number, message: string) {
    super(message);
    this.status = status;
  }
}

/** Counts the answers that said that the session is no longer valid. */
export const refusals = new Cell(0);

interface Options {
  body?: unknown;
  signal?: AbortSignal;
  keepalive?: boolean;
}

async function errorOf(response: Response): Promise<ApiError> {
  const body = await response.json().catch(() => null);
  return new ApiError(response.status, body?.message ?? `The server answered ${response.status}.`);
}

/** Throws an ApiError unless the answer is a success. */
export async function request(method: string, path: string, options: Options = {}) {
  const { body, ...rest } = options;
  const proof = localStorage.getItem(PROOF_KEY);
  const response = await fetch(path, {
    method,
    headers: {
      "X-Cloche-Console": proof ?? "none",
      ...(body ? { "Content-Type": "application/json" } : {}),
    },
    body: body ? JSON.stringify(body) : null,
    // Chromium makes a cacheable request wait while another tab has the same one open.
    cache: "no-store",
    ...rest,
  }).catch(() => {
    throw new ApiError(0, "The server cannot be reached.");
  });
  noteServerDate(response.headers.get("Date"));
  if (response.status === 401 && path !== SESSION_PATH) refusals.set(refusals.value + 1);
  if (!response.ok) throw await errorOf(response);
  return response;
}

export async function get<T>(path: string, signal?: AbortSignal): Promise<T> {
  return (await request("GET", path, { signal })).json();
}

export async function post<T = void>(path: string, body: object = {}): Promise<T> {
  const text = await (await request("POST", path, { body })).text();
  return text && JSON.parse(text);
}

/** Every page of a list, up to LIST_MAX items. */
export async function getAll<T>(path: string, query: object, signal: AbortSignal): Promise<T[]> {
  const items: T[] = [];
  const params = new URLSearchParams({ ...query, limit: `${PAGE_SIZE}` });
  for (;;) {
    const response = await request("GET", `${path}?${params}`, { signal });
    items.push(...(await response.json()));
    const token = response.headers.get("X-Next-Token");
    if (!token || items.length >= LIST_MAX) return items;
    params.set("nextToken", token);
  }
}

/** Reads lines of JSON, in the batches in which they arrive. A heartbeat is an empty batch. */
export async function* readLines<T>(response: Response): AsyncGenerator<T[]> {
  const reader = response.body?.pipeThrough(new TextDecoderStream()).getReader();
  let unfinished = "";
  while (reader) {
    const { done, value } = await reader.read();
    if (done) return;
    const lines = (unfinished + value).split("\n");
    unfinished = lines.pop() ?? "";
    yield lines.filter(Boolean).map((line) => JSON.parse(line));
  }
}

/** The path of one of Cloche's own routes for a sandbox. */
export function sandboxPath(id: string, rest = ""): string {
  return `/cloche/v1/sandboxes/${encodeURIComponent(id)}${rest}`;
}

export function taskPath(id: string): string {
  return `/cloche/v1/tasks/${encodeURIComponent(id)}`;
}

export function messageOf(error: unknown): string {
  return error instanceof Error ? error.message : String(error);
}
