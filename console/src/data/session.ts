import { ApiError, get, messageOf, PROOF_KEY, post, refusals, request, SESSION_PATH } from "./api";
import { Cell } from "./cell";
import type { Session } from "./types";

export type Access =
  | { state: "checking" }
  | { state: "in"; session: Session }
  /** A link was opened during a session. It may be a stranger's, so the person must choose. */
  | { state: "offered"; session: Session; token: string }
  | { state: "out"; reason?: string }
  | { state: "failed"; message: string };

const TOKEN_PREFIX = "#sign-in=";

export const access = new Cell<Access>({ state: "checking" });

/** Takes the token out of the address, so that it is neither bookmarked nor kept in the history. */
function takeToken(): string | undefined {
  if (!location.hash.startsWith(TOKEN_PREFIX)) return undefined;
  const token = location.hash.slice(TOKEN_PREFIX.length);
  history.replaceState(null, "", "/");
  return token;
}

async function findSession(): Promise<Session | undefined> {
  try {
    return localStorage.getItem(PROOF_KEY) ? await get<Session>(SESSION_PATH) : undefined;
  } catch (error) {
    if (!(error instanceof ApiError && error.status === 401)) throw error;
    return undefined;
  }
}

export async function signIn(token: string): Promise<void> {
  access.set({ state: "checking" });
  try {
    const { proof, ...session } = await post<Session & { proof: string }>(SESSION_PATH, { token });
    localStorage.setItem(PROOF_KEY, proof);
    access.set({ state: "in", session });
  } catch (error) {
    access.set({ state: "out", reason: messageOf(error) });
  }
}

export async function signOut(): Promise<void> {
  await request("DELETE", SESSION_PATH);
  localStorage.removeItem(PROOF_KEY);
  access.set({ state: "out", reason: "You have signed out." });
}

export async function checkAccess(): Promise<void> {
  const token = takeToken();
  const reason = access.value.state === "in" ? "Your session has ended." : undefined;

  access.set({ state: "checking" });
  try {
    const session = await findSession();
    if (session)
      access.set(token ? { state: "offered", session, token } : { state: "in", session });
    else if (token) await signIn(token);
    else access.set({ state: "out", reason });
  } catch (error) {
    access.set({ state: "failed", message: messageOf(error) });
  }
}

export function watchAccess(): void {
  addEventListener("hashchange", () => location.hash.startsWith(TOKEN_PREFIX) && checkAccess());
  // Another tab has signed in or out.
  addEventListener("storage", ({ key }) => key === PROOF_KEY && checkAccess());
  refusals.listen(() => access.value.state === "in" && checkAccess());
  checkAccess();
}
