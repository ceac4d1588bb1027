import { type Access, checkAccess, signIn } from "../data/session";
import type { Session } from "../data/types";
import * as format from "../format";
import { Logo } from "../ui/icon";
import { Button, Notice, useTitle } from "../ui/parts";
import { Failure, Loading } from "../ui/states";
import { Text, TextBlock } from "../ui/text";

function Offer({ session, token }: { session: Session; token: string }) {
  return (
    <>
      <h1>Use this sign-in link?</h1>
      <p>
        You are already signed in as <Text>{session.owner ?? "the operator"}</Text>. If somebody
        else made the link, you would see their sandboxes in place of yours.
      </p>
      <div class="buttons">
        <Button onClick={checkAccess}>Keep my session</Button>
        <Button kind="primary" onClick={() => signIn(token)}>
          Use the link
        </Button>
      </div>
    </>
  );
}

function Instructions({ reason }: { reason?: string }) {
  return (
    <>
      <h1>Sign in to Cloche</h1>
      {reason && (
        <Notice tone="info">
          <Text>{format.capitalised(reason)}</Text>
        </Notice>
      )}
      <p>Run this on the server, and open the link that it prints. Each link works once.</p>
      <TextBlock>sudo cloche console</TextBlock>
      <p>
        On another machine, set <code>CLOCHE_URL</code> and <code>CLOCHE_KEY</code>, and leave out{" "}
        <code>sudo</code>.
      </p>
    </>
  );
}

export function SignIn({ access }: { access: Exclude<Access, { state: "in" }> }) {
  useTitle("Sign in");
  return (
    <main class="gate">
      {access.state === "checking" && <Loading />}
      {access.state === "failed" && (
        <Failure title="Could not open the console" message={access.message} retry={checkAccess} />
      )}
      {(access.state === "out" || access.state === "offered") && (
        <div class="card">
          <Logo />
          {access.state === "out" ? <Instructions {...access} /> : <Offer {...access} />}
        </div>
      )}
    </main>
  );
}
