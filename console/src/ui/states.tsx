/** What a view shows in place of its content. */
import type { ComponentChildren } from "preact";
import type { Resource } from "../data/resource";
import * as format from "../format";
import { setQuery } from "../router";
import { Icon, type IconName } from "./icon";
import { Button, Notice } from "./parts";
import { Text } from "./text";

interface EmptyProps {
  icon: IconName;
  title: string;
  children?: ComponentChildren;
}

export function Empty({ icon, title, children }: EmptyProps) {
  return (
    <div class="empty">
      <span class="empty-icon">
        <Icon name={icon} />
      </span>
      <h2>{title}</h2>
      {children}
    </div>
  );
}

export function NoMatch() {
  return (
    <Empty icon="search" title="Nothing matches">
      <Button onClick={() => setQuery({ q: "", show: "" })}>Clear the filters</Button>
    </Empty>
  );
}

export function Loading() {
  return (
    <div class="loading" role="status" aria-label="Loading">
      <span />
      <span />
      <span />
      <span />
    </div>
  );
}

export function Failure(props: { title: string; message: string; retry: () => void }) {
  return (
    <div class="fill" role="alert">
      <Empty icon="alert" title={props.title}>
        <p>
          <Text>{format.capitalised(props.message)}</Text>
        </p>
        <Button icon="refresh" onClick={props.retry}>
          Try again
        </Button>
      </Empty>
    </div>
  );
}

interface LoadedProps<T> {
  resource: Resource<T>;
  /** As it stands in "Could not load the log". */
  what: string;
  children: (data: T) => ComponentChildren;
}

export function Loaded<T>({ resource, what, children }: LoadedProps<T>) {
  const { data, error, reload } = resource;
  if (data === undefined && !error) return <Loading />;
  if (data === undefined)
    return (
      <Failure title={`Could not load ${what}`} message={error?.message ?? ""} retry={reload} />
    );
  return (
    <>
      {children(data)}
      {/* The shell has a banner for a server that does not answer at all. */}
      {error && error.status > 0 && (
        <Notice tone="warn">
          This may be out of date: <Text>{error.message}</Text>
        </Notice>
      )}
    </>
  );
}
