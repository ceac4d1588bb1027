/** Each is one stroked path on a grid of 16 by 16. */
const RING = "M8 1.75a6.25 6.25 0 1 0 0 12.5a6.25 6.25 0 1 0 0-12.5";
const PATHS = {
  alert: "M8 2 14.5 13.5h-13zM8 6.5v3M8 11.5v.01",
  box: "M8 1.5 14 4.75v6.5L8 14.5 2 11.25v-6.5zM2 4.75 8 8l6-3.25M8 8v6.5",
  camera: "M1.75 4.75h3l1-2h4.5l1 2h3v8.5H1.75zM8 6.5a2.25 2.25 0 1 0 0 4.5a2.25 2.25 0 1 0 0-4.5",
  chart: "M2 2v12h12M4.5 10.5l3-4 2.5 2 3.5-4.5",
  check: "M3 8.5l3.25 3.25L13 4.5",
  close: "M4 4l8 8M12 4l-8 8",
  down: "M4.5 6.5 8 10l3.5-3.5",
  download: "M8 2v8M4.75 7 8 10.25 11.25 7M2.5 13.5h11",
  exit: "M6.5 2.5h-4v11h4M6.5 8h7.5M11 5l3 3-3 3",
  file: "M3.5 1.75h5.5l3.5 3.5v9h-9zM9 1.75v3.5h3.5",
  folder: "M1.75 3h4.5l1.5 2h6.5v8H1.75z",
  fork: "M4 2v2.5a3 3 0 0 0 3 3h2a3 3 0 0 0 3-3V2M8 7.5V14",
  globe: `${RING}M1.75 8h12.5M8 1.75c-3.5 3.5-3.5 9 0 12.5c3.5-3.5 3.5-9 0-12.5`,
  inbox: "M1.75 9 4 2.75h8L14.25 9v4.25H1.75zM1.75 9h3.5l1 1.75h3.5l1-1.75h3.5",
  info: `${RING}M8 7.5V11M8 5v.01`,
  keyboard: "M1.5 4h13v8h-13zM4.5 6.75h.01M8 6.75h.01M11.5 6.75h.01M5.5 9.5h5",
  layers: "M8 2l6.25 3.25L8 8.5 1.75 5.25zM1.75 8.25 8 11.5l6.25-3.25M1.75 11.25 8 14.5l6.25-3.25",
  list: "M5.5 4h8.5M5.5 8h8.5M5.5 12h8.5M2.25 4h.01M2.25 8h.01M2.25 12h.01",
  moon: "M13.75 9.5A6 6 0 1 1 6.5 2.25a5.2 5.2 0 0 0 7.25 7.25",
  pause: "M5.5 3v10M10.5 3v10",
  play: "M4.5 2.75v10.5L13 8z",
  refresh: "M13.5 8a5.5 5.5 0 1 1-1.75-4L13.5 5.5M13.5 2v3.5H10",
  screen: "M1.75 2.75h12.5v8.5H1.75zM5.5 14h5M8 11.25V14",
  search: "M7 2.25a4.75 4.75 0 1 0 0 9.5a4.75 4.75 0 1 0 0-9.5M10.5 10.5 14 14",
  shield: "M8 1.75 13.25 3.5V8c0 3-2.25 5.25-5.25 6.25C5 13.25 2.75 11 2.75 8V3.5z",
  stop: `${RING}M5.75 5.75l4.5 4.5M10.25 5.75l-4.5 4.5`,
  sun: "M8 5.25a2.75 2.75 0 1 0 0 5.5a2.75 2.75 0 1 0 0-5.5M8 1.5v1M8 13.5v1M1.5 8h1M13.5 8h1M3.4 3.4l.7.7M11.9 11.9l.7.7M3.4 12.6l.7-.7M11.9 4.1l.7-.7",
  terminal: "M2.75 4 6.75 8l-4 4M8.5 12.25h5",
  tool: "M9 1.5 3 9h4.5L7 14.5 13 7H8.5z",
  up: "M4.5 9.5 8 6l3.5 3.5",
  upload: "M8 10.5v-8M4.75 5.5 8 2.25l3.25 3.25M2.5 13.5h11",
};

export type IconName = keyof typeof PATHS;

export function Icon({ name }: { name: IconName }) {
  return (
    <svg class="icon" viewBox="0 0 16 16" aria-hidden="true">
      <path d={PATHS[name]} />
    </svg>
  );
}

export function Logo() {
  return <img class="logo" src="/console/assets/icon.svg" alt="" />;
}
