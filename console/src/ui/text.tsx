import type { ComponentChild } from "preact";

/** What draws nothing, or changes how its neighbours are drawn. */
const UNSEEN = /((?:(?![\n\t])[\p{C}\p{Zl}\p{Zp}\p{Default_Ignorable_Code_Point}])+)/u;
const UNSEEN_OR_BREAK = /([\p{C}\p{Zl}\p{Zp}\p{Default_Ignorable_Code_Point}]+)/u;
const NOT_PLAIN_ASCII = /([^ -~]+)/u;
const NAMES: Record<string, string> = { "\n": "\\n", "\r": "\\r", "\t": "\\t", "\x1b": "\\e" };
/** More than the widest window shows of one line. */
const LINE_MAX = 400;

function spell(character: string): string {
  const code = (character.codePointAt(0) ?? 0).toString(16).toUpperCase().padStart(4, "0");
  return NAMES[character] ?? `U+${code}`;
}

function marked(text: string, pattern: RegExp): ComponentChild[] {
  return text
    .split(pattern)
    .map((part, index) =>
      index % 2 ? <span class="escape">{Array.from(part, spell).join(" ")}</span> : part,
    );
}

interface Props {
  children: string | null | undefined;
}

/**
 * The three components here show all that a guest, an agent or a client wrote. This one is for a
 * single line, and shows only the start of a long text.
 */
export function Text({ children }: Props) {
  const text = String(children ?? "");
  const start = text.length > LINE_MAX ? `${text.slice(0, LINE_MAX)}…` : text;
  return <bdi dir="ltr">{marked(start, UNSEEN_OR_BREAK)}</bdi>;
}

/** For what a person approves: whole, and in ASCII, where no letter can pass for another. */
export function ExactText({ children }: Props) {
  return (
    <bdi dir="ltr" class="exact">
      {marked(String(children ?? ""), NOT_PLAIN_ASCII)}
    </bdi>
  );
}

/** Whole, with its line breaks. */
export function TextBlock({ children }: Props) {
  return (
    <pre class="block" dir="ltr">
      {marked(String(children ?? ""), UNSEEN)}
    </pre>
  );
}
