/**
 * Stands in for the <style> elements that xterm.js would make; build.mjs makes the exchange. Its
 * text becomes a constructed style sheet, which needs no 'unsafe-inline'.
 */
class AdoptedStyle extends HTMLElement {
  readonly #sheet = new CSSStyleSheet();

  override set textContent(css: string) {
    this.#sheet.replaceSync(css);
  }

  connectedCallback(): void {
    document.adoptedStyleSheets = [...document.adoptedStyleSheets, this.#sheet];
  }

  disconnectedCallback(): void {
    document.adoptedStyleSheets = document.adoptedStyleSheets.filter(
      (sheet) => sheet !== this.#sheet,
    );
  }
}

customElements.define("adopted-style", AdoptedStyle);
