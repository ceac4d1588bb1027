"""JavaScript and TypeScript cells, through the Python SDK."""

import json

import pytest
from e2b import TimeoutException
from e2b_code_interpreter import Sandbox

MODULES = {
    "node_modules/counter/package.json": '{"type": "module", "exports": {"import": "./c.js"}}',
    "node_modules/counter/c.js": "export let n = 0; export const up = () => ++n; export default 5\n"
    "export { n as 'a b' }",
    "node_modules/old/index.js": "module.exports = Object.assign(() => 1, {['a' + 'b']: 2})",
    "data.json": '{"a": 1}',
    "typed.ts": "export const four: number = 4",
}

# These run in order, in one context.
VALUES = [
    ("import five, {\n  n, // live\n  up,\n  'a b' as ab\n} from 'counter'\nup(); five + ab", "6"),
    ("up(); n", "2"),
    ("x = sep; import * as os from 'node:os'; import {sep} from 'path'; import 'fs'; x", "/"),
    ("import one, {ab as two} from 'old'; one() + two + require('old').ab", "5"),
    ("import j from './data.json' with {type: 'json'}; j.a", "1"),
    ("import j from './data.json' assert {type: 'json'}; j.a", "1"),
    ("import {four} from './typed'; four", "4"),
    ("export const a = 1; export function f() {}; export {a as b}; [a, f.name] + ''", "1,f"),
    ("export * from 'os'; export * as o from 'os'; export {EOL} from 'os'", None),
    ("export default class K {}; K.name", "K"),
    ("export default {a: 1}", "{ a: 1 }"),
    ("`\nimport nothing from 'text'\n`.length", "28"),
    ("import.meta.url + ' ' + __dirname", "file:///home/user/cell.js /home/user"),
    ("import.meta.resolve('counter')", "file:///home/user/node_modules/counter/c.js"),
    ("(async () => (await import('coun' + 'ter')).default)()", "5"),
    ("import {createRequire as c} from 'module'; c(import.meta.url)('old').ab", "2"),
    ("#!/usr/bin/env node\nif (require.main === module) 'main'", "main"),
    ("let total = 0; for await (const i of [1, Promise.resolve(2)]) total += i; total", "3"),
    ("const v = 1; function twice() { return 2 * v }", None),
    ("const v = 2; twice()", "4"),
    ("let v\n[1].length; typeof v", "undefined"),
    ("class v {}; class w extends v {}; w.name", "w"),
    ("function v() { return 3 } v()", "3"),
    ("const v = 4, os = require('os'); twice()", "8"),
    ("const URL = 'mine'; class Map {}; [{URL}.URL, Map.name, globalThis.URL.name] + ''",
     "mine,Map,URL"),
    ("URL", "mine"),
    ("{ using r = {[Symbol.dispose]() { total = 9 }} } total", "9"),
    ("const typed: number = 7; typed", "7"),
    ("'use strict'; const strict = 1", None),
    ("\ufeff1 +\r\n1\r\n", "2"),
    ("[null, -0, 10n, Symbol('s')]", "[ null, -0, 10n, Symbol(s) ]"),
    ("process.exit(0); 1", None),
    ("process.cwd()", "/home/user"),
]  # fmt: skip

# The error's name, and part of its traceback, where "@" is the cell's name.
ERRORS = [
    ("import os from 'os'\nconst one = await 1; null.a", "TypeError", "at @:2:27"),
    ("\nlet a = ;", "SyntaxError", "at @:2:9\n\nlet a = ;\n        ^"),
    ("const fixed = 1; fixed = 2", "TypeError", "Assignment to constant variable"),
    ("const kept = 1; kept.a.b", "TypeError", "at @:1:24"),
    ("kept++", "TypeError", "Assignment to constant variable"),
    ("const kept = missing()", "ReferenceError", "missing is not defined"),
    ("import {nothing} from 'counter'", "SyntaxError", "an export named 'nothing'"),
    ("\nimport 'absent'", "Error", "'absent': not installed for /home/user or globally"),
    ("async function main() {\n await 1; throw new RangeError() }\nmain()", "RangeError", "@:2:17"),
    ("throw {code: 7}", "Error", "{ code: 7 }"),
    ("process.exit(3)", "ExitStatus", "ExitStatus: 3"),
]

TYPED_VALUES = [
    ("import {Stats, PathLike, statSync} from 'fs'; import type {T} from 'absent'", None),
    ("statSync('/') instanceof Stats", "true"),
    (
        "enum E {A, B}; class P { constructor(public x: E) {} }; new P(E.B) satisfies P",
        "P { x: 1 }",
    ),
    ("enum E {C}; Object.keys(E) + ''", "0,C"),
    ("import path = require('path'); namespace N { export const s = path.sep }; N.s", "/"),
    ("const id = <T,>(x: T) => x; export const n: number = await id(3); n", "3"),
    ("function tag(c: any, _: any) { c.t = 1 }; @tag class D { static t: 1 }; D.name", "D"),
    ("export interface I { a: 1 }", None),
    ("const unchecked: number = 'text'; unchecked", "text"),
]
TYPED_ERRORS = [
    ("interface I {\n  a: 1\n}\n\nconst f = (a: number) => a.b.c\nf(1)", "TypeError", "@:5:30"),
    ("type A = 1\nlet a: = 1", "SyntaxError", "Type expected.\n    at @:2:8"),
]  # fmt: skip

ENDLESS = [
    "await 1; for (;;) console.log('busy')",
    "await new Promise(() => setTimeout(() => { for (;;); }))",
    "async function spin() { for (;;) await 1 }; await spin()",
    "for (;;) { await new Promise((wake) => setTimeout(wake, 10)); console.log('tick') }",
    "require('child_process').execSync('sleep 600')",
]
# The thread that watches for signals then seems as late as it can be on a busy host.
DELAY_WORKERS = """
const { prototype } = require("worker_threads").Worker, { emit } = prototype;
prototype.emit = function (...event) { setTimeout(() => emit.apply(this, event), 150) }
"""


@pytest.fixture
def sandbox(service):
    sandbox = Sandbox.create(**service.patient)
    sandbox.files.write_files([{"path": path, "data": text} for path, text in MODULES.items()])
    return sandbox


def check(sandbox, language, values, errors):
    for code, text in values:
        done = sandbox.run_code(code, language)
        assert (done.error, done.logs.stderr, done.text) == (None, [], text), code
    for code, name, part in errors:
        done = sandbox.run_code(code, language)
        assert done.error.name == name, code
        assert part.replace("@", f"cell-{done.execution_count}") in done.error.traceback
        assert "kernel.js" not in done.error.traceback


def test_module_syntax_and_errors(sandbox):
    check(sandbox, "js", VALUES, ERRORS)
    assert sandbox.run_code("kept", "js").text == "1"
    check(sandbox, "ts", TYPED_VALUES, TYPED_ERRORS)


def test_packages_displays_and_late_errors(sandbox):
    def run(code):
        return sandbox.run_code(code, "javascript")

    for name, flag in ("near", ""), ("far", "--global"):
        assert run(f"require('{name}')").error.value.startswith(f"Cannot find module '{name}'")
        manifest = {"name": name, "version": "1.0.0", "main": "main.js"}
        sandbox.files.write("/tmp/package/package.json", json.dumps(manifest))
        sandbox.files.write("/tmp/package/main.js", f"module.exports = '{name}'")
        install = f"npm install {flag} --offline --no-audit --no-update-notifier /tmp/{name}.tgz"
        sandbox.commands.run(f"tar -czf /tmp/{name}.tgz -C /tmp package && {install}")
        assert run(f"import p from '{name}'; p + require('{name}')").text == 2 * name

    shown = run("display([1]); $$.display().png(Buffer.from('a')); ({_toHtml: () => '<b>é</b>'})")
    assert [(r.is_main_result, r.json, r.png, r.html) for r in shown.results] == [
        (False, [1], None, None),
        (False, None, "YQ==", None),
        (True, {}, None, "<b>é</b>"),
    ]
    assert "".join(run("console.log('x'.repeat(1e6))").logs.stdout) == "x" * 10**6 + "\n"

    code = "Promise.reject(new Error('one')); setTimeout(() => { throw new Error('two') });"
    late = run(code + "await new Promise((wake) => setTimeout(wake, 20)); p")
    lines = [line for line in "".join(late.logs.stderr).splitlines() if "Uncaught" in line]
    assert (lines, late.text) == (["Uncaught Error: one", "Uncaught Error: two"], "far")


def test_interrupt_stops_a_cell_and_keeps_the_context(sandbox):
    sandbox.run_code("const x = 7", "js")
    for code in ENDLESS:
        with pytest.raises(TimeoutException):
            sandbox.run_code(code, "js", timeout=0.3)
        after = "await new Promise((wake) => setTimeout(wake, 50)); console.log(x)"
        assert sandbox.run_code(after, "js").logs.stdout == ["7\n"], code


def test_interrupt_that_comes_as_a_cell_ends_spares_the_next(sandbox):
    assert sandbox.run_code(DELAY_WORKERS, "js").error is None
    for _ in range(3):
        sandbox.run_code("process.kill(process.pid, 'SIGINT')", "js")
        after = sandbox.run_code("await new Promise((wake) => setTimeout(wake, 500)); 7", "js")
        assert (after.error, after.text) == (None, "7")
