/** What the server sends. docs/openapi.json describes the routes, and docs/receipts.md the log. */

export interface Session {
  /** Null for the operator, who sees every owner. */
  owner: string | null;
  canApprove: boolean;
  canAct: boolean;
  expiresAt: string;
}

/** Sizes are in bytes, and `cpus` in cores. */
export interface Resources {
  cpus: number;
  memory: number;
  disk: number;
}

export interface Sandbox {
  sandboxID: string;
  kind: "sandbox" | "mcp" | "run";
  state: "running" | "paused" | "ended";
  owner: string | null;
  template: string;
  isolation: string;
  metadata: Record<string, string> | null;
  taskID: string | null;
  startedAt: string;
  endAt: string | null;
  cause: string | null;
  limits: Resources | null;
  usage: Resources | null;
  command: { text: string; startedAt: string } | null;
}

export interface Task {
  taskID: string;
  owner: string | null;
  createdAt: string;
  prompt: string;
}

export interface Sample extends Resources {
  time: string;
}

/** A line of a log. Which of the optional members it has depends on `event`. */
export interface Entry {
  event: string;
  seq: number;
  time: string;
  task?: string;
  sandbox?: string | null;
  holds?: string[];

  template?: string;
  isolation?: string;
  prompt?: string;
  change?: string;
  cause?: string;
  snapshot?: string;

  argv?: string[];
  code?: string;
  route?: string;
  terminal?: boolean;
  cut?: boolean;
  /** The `seq` of the command whose result this is. */
  command?: number;
  exit_code?: number | null;
  ended_by?: string;
  signal?: number | string;
  duration_ms?: number;
  error?: string;

  path?: string;
  source?: string;
  destination?: string;
  size?: number;
  labels?: string[];

  target?: string;
  request?: string;
  verdict?: string;
  reason?: string;
  inward?: boolean;
  count?: number;
  counts?: Record<string, number>;

  tool?: string;
  approval?: string;
  action?: Action;
  state?: string;
  by?: string;
  scope?: string;
}

/** Where a value that an agent wants to use came from. */
export interface TracedValue {
  argument: string;
  value: unknown;
  origin: string;
  documents?: { source: string }[];
}

/** What was known when an action was held. */
interface Provenance {
  values?: TracedValue[];
  /** What the sandbox held, and the command that it was running. */
  labels?: string[];
  command?: string | null;
}

export interface ConnectionAction extends Provenance {
  kind: "connection";
  target: string;
}

export interface RequestAction extends Provenance {
  origin: string;
  head: string;
  body: string;
  size: number;
  cut: boolean;
}

export interface CallAction extends Provenance {
  tool: string;
  arguments: unknown;
  reason: string;
}

export type Action = ConnectionAction | RequestAction | CallAction;

export interface Approval {
  approvalID: string;
  owner: string | null;
  taskID: string | null;
  sandboxID: string | null;
  prompt: string | null;
  action: Action;
  digest: string;
  askedAt: string;
  expiresAt: string;
}

export interface Finding {
  rule: string | null;
  /** The first few methods and paths, if the proxy saw them. */
  requests: string[];
  reason: string | null;
  target: string;
  status: "allowed" | "tried" | "refused" | "private";
  proposed: boolean;
  afterUntrusted: boolean;
  /** How many of its requests were new after untrusted data, even if the target was not. */
  requestsAfterUntrusted: number;
  count: number;
  firstAt: string;
}

export interface LearntPolicy {
  policy: string;
  findings: Finding[];
  complete: boolean;
  notes: string[];
}

export interface FileEntry {
  name: string;
  /** A link has the type of what it leads to, and is a "link" if that does not exist. */
  type: "file" | "directory" | "link";
  linkTarget?: string;
  size: number;
  modifiedAt: string;
}

export interface Folder {
  path: string;
  entries: FileEntry[];
  cut: boolean;
}

export interface Template {
  name: string;
  owner?: string | null;
  source?: string | null;
  size?: number | null;
}

export interface Pool {
  template: string;
  isolation: string;
  ready: number;
  size: number;
}
