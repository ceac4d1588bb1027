// Takes the types out of TypeScript, without checking them. The compiler is loaded on first use.
"use strict";

const { SourceMap } = require("module");

/**
 * Throws a SyntaxError whose `pos` is an offset in the code.
 * @param {string} code
 * @param {"cell" | "file"} kind a cell keeps its imports, for later cells, and a file is CommonJS
 */
function transpile(code, kind) {
  const ts = require("typescript");
  /** @type {string[]} */
  let enums = [];
  /** @param {import("typescript").SourceFile} file */
  function noteEnums(file) {
    enums = file.statements.filter(ts.isEnumDeclaration).map(({ name }) => name.text);
    return file;
  }
  const { outputText, sourceMapText, diagnostics } = ts.transpileModule(code, {
    reportDiagnostics: true,
    transformers: { before: [() => noteEnums] },
    compilerOptions: {
      target: ts.ScriptTarget.ES2022,
      module: kind === "cell" ? ts.ModuleKind.Preserve : ts.ModuleKind.CommonJS,
      verbatimModuleSyntax: kind === "cell",
      esModuleInterop: true,
      sourceMap: true,
    },
  });
  if (diagnostics?.length) {
    const [{ messageText, start }] = diagnostics;
    throw Object.assign(new SyntaxError(ts.flattenDiagnosticMessageText(messageText, "\n")), {
      pos: start,
    });
  }
  return { text: outputText, map: new SourceMap(JSON.parse(sourceMapText ?? "")), enums };
}

module.exports = { transpile };
