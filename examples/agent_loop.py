"""The smallest agent loop: a model writes code, a sandbox runs it, and the model reads the result.

Needs e2b-code-interpreter, and the variables that `cloche env` prints.
"""

from pathlib import Path

from e2b_code_interpreter import Sandbox

MAX_TURNS = 5


def model(history: list[str]) -> tuple[str, str]:
    """A script in place of a model: put yours here. Returns "code" or "answer", and the text."""
    if len(history) == 1:
        return "code", "import pandas as pd\nsales = pd.read_csv('sales.csv')\nsales.price.median()"
    if "AttributeError" in history[-1]:
        return "code", "print(sales.amount.median())"
    return "answer", f"The median sale is {float(history[-1]):.2f}."


with Sandbox.create() as sandbox:
    sandbox.files.write("sales.csv", Path(__file__).with_name("sales.csv").read_bytes())
    history = ["What is the median sale in sales.csv?"]
    for _ in range(MAX_TURNS):
        kind, text = model(history)
        if kind == "answer":
            print(text)
            break
        result = sandbox.run_code(text)
        error = result.error
        history += [text, f"{error.name}: {error.value}" if error else "".join(result.logs.stdout)]
