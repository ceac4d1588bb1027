import { Cell } from "./data/cell";

export const THEMES = ["system", "light", "dark"] as const;
export type Theme = (typeof THEMES)[number];

const KEY = "theme";

export const theme = new Cell<Theme>("system");

function applyStored(): void {
  theme.set(THEMES.find((name) => name === localStorage.getItem(KEY)) ?? "system");
  document.documentElement.dataset.theme = theme.value;
}

export function chooseTheme(name: Theme): void {
  localStorage.setItem(KEY, name);
  applyStored();
}

export function watchTheme(): void {
  addEventListener("storage", applyStored);
  applyStored();
}
