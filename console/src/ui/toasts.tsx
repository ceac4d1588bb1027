import type { ComponentChildren } from "preact";
import { messageOf } from "../data/api";
import { Cell, useCell } from "../data/cell";
import { Icon } from "./icon";
import { Button } from "./parts";
import { Text } from "./text";

const SHOWN_MS = 8000;
const TOASTS_MAX = 3;

interface Toast {
  id: number;
  isFailure: boolean;
  content: ComponentChildren;
}

const toasts = new Cell<Toast[]>([]);
let lastId = 0;

function dismiss(id: number): void {
  toasts.set(toasts.value.filter((each) => each.id !== id));
}

function add(content: ComponentChildren, isFailure: boolean): number {
  toasts.set([...toasts.value, { id: ++lastId, isFailure, content }].slice(-TOASTS_MAX));
  return lastId;
}

export function toast(content: ComponentChildren): void {
  setTimeout(dismiss, SHOWN_MS, add(content, false));
}

/** It stays until it is dismissed. `what` is as it stands in "Could not sign out". */
export function toastFailure(what: string, error: unknown): void {
  add(<Text>{`Could not ${what}: ${messageOf(error)}`}</Text>, true);
}

export function Toasts() {
  return (
    <div class="toasts" role="status">
      {useCell(toasts).map(({ id, isFailure, content }) => (
        <div key={id} class={isFailure ? "toast bad" : "toast good"}>
          <Icon name={isFailure ? "alert" : "check"} />
          <p>{content}</p>
          <Button kind="quiet" icon="close" label="Dismiss" onClick={() => dismiss(id)} />
        </div>
      ))}
    </div>
  );
}
