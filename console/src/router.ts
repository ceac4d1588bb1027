/** All that is worth a bookmark is in the address's fragment: #/sandboxes/ID/files?path=/tmp */
import { Cell, useCell } from "./data/cell";

type Query = Record<string, string | undefined>;

export interface Route {
  path: string[];
  query: Query;
}

function current(): Route {
  const [, path = "", query = ""] = /^#\/([^?]*)\??(.*)$/.exec(location.hash) ?? [];
  return {
    path: path.split("/").filter(Boolean),
    query: Object.fromEntries(new URLSearchParams(query)),
  };
}

const route = new Cell(current());
addEventListener("hashchange", () => route.set(current()));

export function useRoute(): Route {
  return useCell(route);
}

export function href(path: string[], query: Query = {}): string {
  const given = Object.entries(query).filter((pair): pair is [string, string] => !!pair[1]);
  const search = given.length ? `?${new URLSearchParams(given)}` : "";
  return `#/${path.map(encodeURIComponent).join("/")}${search}`;
}

export function go(address: string): void {
  location.hash = address;
}

/** Changes a filter or a selection, without adding a step for the Back button. */
export function setQuery(changes: Query): void {
  const { path, query } = route.value;
  history.replaceState(null, "", href(path, { ...query, ...changes }));
  route.set(current());
}
