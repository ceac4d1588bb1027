import { Cell, useCell } from "./cell";

const TICK_MS = 1000;
/** The Date header has whole seconds and spends time in transit, so less than this is noise. */
const LEAST_SKEW_MS = 5000;

let skewMs = 0;
const now = new Cell(Date.now());
setInterval(() => document.hidden || now.set(Date.now()), TICK_MS);

/** Ages and deadlines are on the server's clock, which may differ from the browser's. */
export function noteServerDate(header: string | null): void {
  const skew = Date.parse(header ?? "") - Date.now();
  skewMs = Math.abs(skew) > LEAST_SKEW_MS ? skew : 0;
}

/** The server's time. The component that calls this is drawn again each second. */
export function useNow(): number {
  useCell(now);
  return Date.now() + skewMs;
}

export function sleep(ms: number): Promise<void> {
  return new Promise((resolve) => setTimeout(resolve, ms));
}
