/** The small things that most views are made of. */
import type { ComponentChildren } from "preact";
import { useEffect } from "preact/hooks";
import { useNow } from "../data/clock";
import * as format from "../format";
import { href, setQuery, useRoute } from "../router";
import { Icon, type IconName } from "./icon";

export type Tone = "plain" | "good" | "warn" | "bad" | "info";

export function Badge({ tone, children }: { tone: Tone; children: ComponentChildren }) {
  return <span class={`badge ${tone}`}>{children}</span>;
}

interface ButtonProps {
  icon?: IconName;
  kind?: "primary" | "danger" | "quiet";
  /** The name of a button that has only an icon. */
  label?: string;
  /** It then does nothing, but keeps the focus, which a disabled button would drop. */
  isBusy?: boolean;
  onClick: () => void;
  children?: ComponentChildren;
}

export function Button({ icon, kind, label, isBusy, onClick, children }: ButtonProps) {
  return (
    <button
      type="button"
      class={`button ${kind ?? ""}`}
      aria-label={label}
      title={label}
      aria-disabled={isBusy}
      onClick={() => isBusy || onClick()}
    >
      {icon && <Icon name={icon} />}
      {children}
    </button>
  );
}

export function Notice({ tone, children }: { tone: Tone; children: ComponentChildren }) {
  return (
    <div class={`notice ${tone}`}>
      <Icon name={tone === "warn" || tone === "bad" ? "alert" : "info"} />
      <p>{children}</p>
    </div>
  );
}

export function Meter({ value, limit }: { value: number; limit: number }) {
  const share = limit > 0 ? Math.min(value / limit, 1) : 0;
  return (
    <span class={share > 0.9 ? "meter full" : "meter"} aria-hidden="true">
      <span style={{ width: `${100 * share}%` }} />
    </span>
  );
}

/** How long ago `time` was, or how long it is until then. */
export function Relative({ time }: { time: string }) {
  const ahead = Date.parse(time) - useNow();
  return (
    <time dateTime={time} title={format.date(time)}>
      {ahead >= 1000 ? `in ${format.span(ahead)}` : `${format.span(-ahead)} ago`}
    </time>
  );
}

export function Moment({ time }: { time: string }) {
  return (
    <time class="faint" dateTime={time} title={format.date(time)}>
      {format.moment(time)}
    </time>
  );
}

/** Keeps its text in the address, as `q`. */
export function Search({ label }: { label: string }) {
  return (
    <label class="search">
      <Icon name="search" />
      <input
        type="search"
        aria-label={label}
        placeholder={label}
        spellcheck={false}
        value={useRoute().query.q ?? ""}
        onInput={({ currentTarget }) => setQuery({ q: currentTarget.value })}
        onKeyDown={(event) => {
          if (event.key !== "ArrowDown" && event.key !== "Enter") return;
          event.preventDefault();
          document.querySelector<HTMLElement>("[role=grid]")?.focus();
        }}
      />
      <kbd>/</kbd>
    </label>
  );
}

/** Keeps the choice in the address, as `show`. The option that is named "" is the default. */
export function Filter({ label, options }: { label: string; options: Record<string, string> }) {
  const { show = "" } = useRoute().query;
  return (
    <fieldset class="segments" aria-label={label}>
      {Object.entries(options).map(([value, name]) => (
        <button
          type="button"
          key={value}
          aria-pressed={value === (show in options ? show : "")}
          onClick={() => setQuery({ show: value })}
        >
          {name}
        </button>
      ))}
    </fieldset>
  );
}

export function Fact({ name, children }: { name: ComponentChildren; children: ComponentChildren }) {
  return (
    <div>
      <dt>{name}</dt>
      <dd>{children}</dd>
    </div>
  );
}

interface TabsProps {
  tabs: Record<string, IconName>;
  /** The path that each tab's name is added to. */
  under: string[];
  shown: string;
}

export function Tabs({ tabs, under, shown }: TabsProps) {
  return (
    <nav class="tabs" aria-label="Tabs">
      {Object.entries(tabs).map(([name, icon]) => (
        <a
          key={name}
          href={href([...under, name])}
          aria-current={name === shown ? "page" : undefined}
        >
          <Icon name={icon} />
          {format.capitalised(name)}
        </a>
      ))}
    </nav>
  );
}

export function PageHead({ title, children }: { title: string; children?: ComponentChildren }) {
  return (
    <header class="page-head">
      <h1>{title}</h1>
      {children}
    </header>
  );
}

export function useTitle(title: string): void {
  useEffect(() => {
    document.title = `${title} · Cloche`;
  }, [title]);
}
