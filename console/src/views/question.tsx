/** One held action: what it is, where its values came from, and the buttons that answer it. */
import { useId, useRef, useState } from "preact/hooks";
import { post } from "../data/api";
import { announce } from "../data/events";
import type {
  Action,
  Approval,
  CallAction,
  ConnectionAction,
  RequestAction,
  TracedValue,
} from "../data/types";
import * as format from "../format";
import { href } from "../router";
import { Icon, type IconName } from "../ui/icon";
import { Badge, Button, Fact, Notice, Relative, type Tone } from "../ui/parts";
import { ExactText, Text, TextBlock } from "../ui/text";
import { toastFailure } from "../ui/toasts";
import { TaskFact } from "./sandbox-parts";

interface Answer {
  label: string;
  done: string;
  verb: "approve" | "deny";
  scope?: "once" | "sandbox";
}

const DENY: Answer = { label: "Deny", done: "Denied", verb: "deny" };
const ONCE: Answer = { label: "Allow once", done: "Allowed once", verb: "approve", scope: "once" };
const FOR_LIFE: Answer = {
  label: "Allow for this sandbox",
  done: "Allowed for this sandbox",
  verb: "approve",
  scope: "sandbox",
};

const ORIGINS: Record<string, [Tone, string]> = {
  prompt: ["good", "The user's prompt"],
  grant: ["good", "The task's grant"],
  command: ["info", "The sandbox's command"],
  trusted: ["good", "Trusted data"],
  untrusted: ["bad", "Only untrusted data"],
  nowhere: ["warn", "No known source"],
};

function Origin({ value }: { value: TracedValue }) {
  const [tone, label] = ORIGINS[value.origin] ?? ["plain", value.origin];
  return (
    <>
      <Badge tone={tone}>{label}</Badge>
      {value.documents?.map(({ source }) => (
        <span class="source" key={source}>
          <ExactText>{source}</ExactText>
        </span>
      ))}
    </>
  );
}

function Origins({ values = [] }: { values?: TracedValue[] }) {
  if (values.length === 0) return null;
  return (
    <table class="origins" aria-label="Where each value came from">
      <thead>
        <tr>
          <th scope="col">Argument</th>
          <th scope="col">Value</th>
          <th scope="col">Came from</th>
        </tr>
      </thead>
      <tbody>
        {values.map((traced, index) => (
          <tr key={index}>
            <td>
              <ExactText>{traced.argument}</ExactText>
            </td>
            <td class="mono">
              <ExactText>
                {typeof traced.value === "string" ? traced.value : JSON.stringify(traced.value)}
              </ExactText>
            </td>
            <td>
              <Origin value={traced} />
            </td>
          </tr>
        ))}
      </tbody>
    </table>
  );
}

function Connection({ action }: { action: ConnectionAction }) {
  return (
    <>
      <p>No rule allows this. Its name has not been looked up, and nothing has been sent.</p>
      <Origins values={action.values} />
    </>
  );
}

function Request({ action }: { action: RequestAction }) {
  return (
    <>
      <Origins values={action.values} />
      <TextBlock>{action.head.replaceAll("\r\n", "\n").trimEnd()}</TextBlock>
      {action.size > 0 && <h3>Body, {format.size(action.size)}</h3>}
      {action.cut && (
        <Notice tone="warn">This is only the start of the body. All of it would be sent.</Notice>
      )}
      {action.size > 0 && <TextBlock>{action.body}</TextBlock>}
    </>
  );
}

function Call({ action }: { action: CallAction }) {
  return (
    <>
      <p>
        Held because <Text>{action.reason}</Text>.
      </p>
      <Origins values={action.values} />
      <TextBlock>{JSON.stringify(action.arguments, null, 2)}</TextBlock>
    </>
  );
}

function present(action: Action) {
  const as = (icon: IconName, verb: string, subject: string) => ({
    icon,
    verb,
    subject,
    answers: [DENY, ONCE],
  });
  if ("tool" in action)
    return { ...as("tool", "Call", action.tool), details: <Call action={action} /> };
  if ("head" in action)
    return {
      ...as("upload", "Send a request to", action.origin),
      details: <Request action={action} />,
    };
  return {
    ...as("globe", "Connect to", action.target),
    answers: [DENY, ONCE, FOR_LIFE],
    details: <Connection action={action} />,
  };
}

function Context({ approval }: { approval: Approval }) {
  const { sandboxID, taskID, owner, prompt, askedAt, action } = approval;
  const held = action.labels?.filter((label) => label !== "trusted") ?? [];
  return (
    <dl class="facts">
      {sandboxID && (
        <Fact name="Sandbox">
          <a class="mono" href={href(["sandboxes", sandboxID], { task: taskID ?? "" })}>
            {sandboxID}
          </a>
        </Fact>
      )}
      {taskID && <TaskFact id={taskID} />}
      <Fact name="Owner">
        <Text>{owner || "the operator"}</Text>
      </Fact>
      <Fact name="Asked at">{format.clock(askedAt)}</Fact>
      {held.length > 0 && (
        <Fact name="The sandbox holds">
          <Badge tone="warn">{format.capitalised(held.join(" and "))} data</Badge>
        </Fact>
      )}
      {action.command && (
        <Fact name="While running">
          <TextBlock>{action.command}</TextBlock>
        </Fact>
      )}
      {prompt && (
        <Fact name="The user asked">
          <TextBlock>{prompt}</TextBlock>
        </Fact>
      )}
    </dl>
  );
}

export function Question({ approval, isWaiting }: { approval: Approval; isWaiting: boolean }) {
  const { approvalID, action, digest, expiresAt } = approval;
  const { icon, verb, subject, details, answers } = present(action);
  const [given, setGiven] = useState<Answer>();
  const [isBusy, setBusy] = useState(false);
  const card = useRef<HTMLElement>(null);
  const titleId = useId();
  const isOpen = isWaiting && !given;

  async function give(answer: Answer) {
    setBusy(true);
    try {
      // With the digest, the server refuses an answer to anything but what is shown here.
      await post(`/cloche/v1/approvals/${approvalID}/${answer.verb}`, {
        digest,
        scope: answer.scope,
      });
      setGiven(answer);
      if (card.current?.contains(document.activeElement))
        card.current.focus({ preventScroll: true });
    } catch (error) {
      toastFailure("answer", error);
    }
    setBusy(false);
    announce([{ event: "approval" }]);
  }

  return (
    <article
      ref={card}
      class={isOpen ? "card question" : "card question settled"}
      tabIndex={-1}
      aria-labelledby={titleId}
    >
      <h2 id={titleId}>
        <span class="question-icon">
          <Icon name={icon} />
        </span>
        <span>
          {verb}{" "}
          <code>
            <ExactText>{subject}</ExactText>
          </code>
        </span>
      </h2>
      {details}
      <Context approval={approval} />
      <footer>
        <p class="faint">
          {isOpen && (
            <>
              Expires <Relative time={expiresAt} />
            </>
          )}
          {given && <Badge tone={given === DENY ? "bad" : "good"}>{given.done}</Badge>}
          {!isOpen && !given && !isBusy && <Badge tone="plain">No longer waiting</Badge>}
        </p>
        <div class={isOpen ? "buttons" : "buttons invisible"}>
          {answers.map((answer) => (
            <Button
              key={answer.label}
              kind={answer === ONCE ? "primary" : undefined}
              isBusy={isBusy}
              onClick={() => give(answer)}
            >
              {answer.label}
            </Button>
          ))}
        </div>
      </footer>
    </article>
  );
}
