/** A table that draws only the rows in view, so that 100,000 cost as little as 30. */
import type { ComponentChildren } from "preact";
import { useId, useLayoutEffect, useMemo, useRef, useState } from "preact/hooks";
import { setQuery, useRoute } from "../router";
import { Icon } from "./icon";

const SPARE_ROWS = 8;
const collator = new Intl.Collator("en", { numeric: true });

export interface Column<T> {
  name: string;
  cell: (row: T) => ComponentChildren;
  /** In pixels. Columns without one share the rest. */
  width?: number;
  /** Makes the column sortable. Numbers begin with the greatest. */
  sortBy?: (row: T) => string | number;
  /** The column is left out of a table that is narrower than this. */
  needs?: number;
}

interface Props<T> {
  label: string;
  columns: Column<T>[];
  rows: T[];
  keyOf: (row: T) => string | number;
  onOpen?: (row: T) => void;
  openKey?: string | number;
  rowHeight?: number;
}

/** `sort` is a column's name, with "-" before it to reverse the order. */
function sorted<T>(rows: T[], columns: Column<T>[], sort: string): T[] {
  const sortBy = columns.find(({ name }) => name === sort.replace(/^-/, ""))?.sortBy;
  if (!sortBy) return rows;
  const sign = sort.startsWith("-") ? -1 : 1;
  return rows.toSorted((first, second) => {
    const [a, b] = [sortBy(first), sortBy(second)];
    return sign * (typeof a === "number" ? a - Number(b) : collator.compare(a, String(b)));
  });
}

/** The columns that there is room for. If all of those have widths, the last gives up its own. */
function fitted<T>(all: Column<T>[], room: number): Column<T>[] {
  const columns = all.filter(({ needs = 0 }) => needs <= room);
  const last = columns.at(-1);
  if (!last || columns.some(({ width }) => !width)) return columns;
  return columns.with(-1, { ...last, width: undefined });
}

function Heading<T>({ column, sort, sample }: { column: Column<T>; sort: string; sample?: T }) {
  const { name, width, sortBy } = column;
  const order = sort === name ? "ascending" : sort === `-${name}` ? "descending" : undefined;
  const isNumeric = sample !== undefined && typeof sortBy?.(sample) === "number";
  const descends = order ? order === "ascending" : isNumeric;
  return (
    <th scope="col" style={{ width: width && `${width}px` }} aria-sort={order}>
      {sortBy ? (
        <button type="button" onClick={() => setQuery({ sort: descends ? `-${name}` : name })}>
          {name}
          {order && <Icon name={order === "ascending" ? "up" : "down"} />}
        </button>
      ) : (
        name
      )}
    </th>
  );
}

function Spacer({ height }: { height: number }) {
  // biome-ignore lint/a11y/noAriaHiddenOnFocusable: a row cannot take the focus
  return <tr aria-hidden="true" style={{ height: `${height}px` }} />;
}

/** The element's size and how far it is scrolled. */
function useViewport() {
  const ref = useRef<HTMLDivElement>(null);
  const [view, setView] = useState({ top: 0, width: innerWidth, height: innerHeight });
  const measure = () => {
    const { scrollTop = 0, clientWidth = 0, clientHeight = 0 } = ref.current ?? {};
    setView({ top: scrollTop, width: clientWidth, height: clientHeight });
  };
  useLayoutEffect(() => {
    const observer = new ResizeObserver(measure);
    if (ref.current) observer.observe(ref.current);
    measure();
    return () => observer.disconnect();
  }, []);
  return { ref, measure, ...view };
}

export function Table<T>(props: Props<T>) {
  const { label, keyOf, onOpen, openKey, rowHeight = 38 } = props;
  const { sort = "" } = useRoute().query;
  const view = useViewport();
  const cursorId = useId();
  const [cursorKey, setCursorKey] = useState(openKey);
  const rows = useMemo(() => sorted(props.rows, props.columns, sort), [props.rows, sort]);
  const indexOf = (key: unknown) => rows.findIndex((row) => keyOf(row) === key);
  const cursor = useMemo(() => Math.max(0, indexOf(cursorKey)), [rows, cursorKey]);

  function reveal(index: number) {
    const element = view.ref.current;
    if (!element) return;
    const least = (index + 2) * rowHeight - element.clientHeight; // one row is for the heading
    element.scrollTop = Math.min(Math.max(element.scrollTop, least), index * rowHeight);
  }
  useLayoutEffect(() => {
    reveal(cursor);
    // The focus was on what this table replaces, such as the folder above.
    if (document.activeElement === document.body)
      view.ref.current?.querySelector("table")?.focus({ preventScroll: true });
  }, []);

  // Rows that arrive above must not push away the ones that a person has scrolled to.
  const before = useRef({ rows, sort });
  useLayoutEffect(() => {
    const element = view.ref.current;
    const was = Math.floor((element?.scrollTop ?? 0) / rowHeight);
    const anchor = before.current.rows[was];
    if (element && sort !== before.current.sort) {
      element.scrollTop = 0;
    } else if (element?.scrollTop && anchor && !sort && rows !== before.current.rows) {
      const now = indexOf(keyOf(anchor));
      if (now >= 0 && now !== was) element.scrollTop += (now - was) * rowHeight;
    }
    before.current = { rows, sort };
    if (element?.scrollTop !== view.top) view.measure();
  }, [rows, sort]);

  function open(row: T) {
    setCursorKey(keyOf(row));
    onOpen?.(row);
  }

  function onKeyDown(event: KeyboardEvent) {
    if (event.target !== event.currentTarget || event.ctrlKey || event.metaKey) return;
    const page = Math.floor(view.height / rowHeight) - 1;
    const steps: Record<string, number> = {
      ArrowDown: 1,
      ArrowUp: -1,
      j: 1,
      k: -1,
      PageDown: page,
      PageUp: -page,
      End: rows.length,
      Home: -rows.length,
      Enter: 0,
    };
    const step = steps[event.key];
    const index = Math.min(Math.max(cursor + (step ?? 0), 0), rows.length - 1);
    const row = rows[index];
    if (step === undefined || row === undefined) return;
    event.preventDefault();
    event.stopPropagation();
    reveal(index);
    if (event.key === "Enter" || openKey !== undefined) open(row);
    else setCursorKey(keyOf(row));
  }

  const columns = fitted(props.columns, view.width);
  const count = Math.ceil(view.height / rowHeight) + 2 * SPARE_ROWS;
  const first = Math.max(
    0,
    Math.min(Math.floor(view.top / rowHeight) - SPARE_ROWS, rows.length - count),
  );
  const shown = rows.slice(first, first + count);

  return (
    <div class="table" ref={view.ref} onScroll={view.measure} tabIndex={-1}>
      <table
        // biome-ignore lint/a11y/noNoninteractiveElementToInteractiveRole: ARIA's pattern for a grid
        role="grid"
        tabIndex={0}
        class={onOpen && "opens"}
        aria-label={label}
        aria-rowcount={rows.length + 1}
        aria-activedescendant={cursorId}
        onKeyDown={onKeyDown}
      >
        <thead>
          <tr aria-rowindex={1}>
            {columns.map((column) => (
              <Heading key={column.name} column={column} sort={sort} sample={rows[0]} />
            ))}
          </tr>
        </thead>
        <tbody>
          <Spacer height={first * rowHeight} />
          {shown.map((row, offset) => (
            <tr
              key={keyOf(row)}
              id={first + offset === cursor ? cursorId : undefined}
              class={first + offset === cursor ? "row cursor" : "row"}
              style={{ height: `${rowHeight}px` }}
              aria-rowindex={first + offset + 2}
              aria-selected={keyOf(row) === openKey}
              onClick={({ target }) => (target as Element).closest("a, button") || open(row)}
            >
              {columns.map(({ name, cell }) => (
                <td key={name}>{cell(row)}</td>
              ))}
            </tr>
          ))}
          <Spacer height={(rows.length - first - shown.length) * rowHeight} />
        </tbody>
      </table>
    </div>
  );
}
