// node build.mjs FOLDER: writes the page there, as index.html and flat scripts, styles and images.
import { copyFile, readFile, writeFile } from "node:fs/promises";
import { join } from "node:path";
import { build } from "esbuild";

const [folder] = process.argv.slice(2);
if (!folder) throw new Error("usage: node build.mjs FOLDER");

// xterm.js writes <style> elements and style attributes, and the content security policy forbids
// both. These changes send the same text through the CSS object model, which the policy allows.
// Each has the number of places that it must match, so that an upgrade cannot undo it unnoticed.
const XTERM_CHANGES = [
  [/createElement\("style"\)/g, 'createElement("adopted-style")', 3],
  [/(\w+)\.setAttribute\("style",(`[^`]*`)\)/g, "$1.style.cssText=$2", 1],
];

const xtermWithoutInlineStyles = {
  name: "xterm-without-inline-styles",
  setup(bundler) {
    bundler.onLoad({ filter: /xterm\.mjs$/ }, async ({ path }) => {
      let contents = await readFile(path, "utf8");
      for (const [pattern, replacement, count] of XTERM_CHANGES) {
        if (contents.match(pattern)?.length !== count)
          throw new Error(`xterm.js no longer has ${pattern} in ${count} places`);
        contents = contents.replace(pattern, replacement);
      }
      return { contents };
    });
  },
};

await build({
  entryPoints: ["src/main.tsx", "src/styles/main.css"],
  entryNames: "[name]",
  outdir: folder,
  bundle: true,
  splitting: true,
  minify: true,
  format: "esm",
  target: ["chrome123", "firefox124", "safari17.5"],
  plugins: [xtermWithoutInlineStyles],
});
for (const name of ["index.html", "icon.svg"]) await copyFile(name, join(folder, name));

const { dependencies } = JSON.parse(await readFile("package.json", "utf8"));
const licences = Object.keys(dependencies).map(
  async (name) => `${name}\n\n${await readFile(`node_modules/${name}/LICENSE`, "utf8")}`,
);
await writeFile(join(folder, "LICENSES"), (await Promise.all(licences)).join("\n\n"));
