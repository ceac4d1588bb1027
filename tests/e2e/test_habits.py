"""What models write from habit runs in Cloche's own templates: default tier, no limit changed."""

import re
from pathlib import Path

from e2b_code_interpreter import Sandbox
from harness import PATIENCE, ROOT

SET_UP = """
import io, warnings, numpy as np, pandas as pd, matplotlib.pyplot as plt
df = pd.DataFrame({"name": list("abab"), "x": [1.0, None, 3.0, 4.0], "y": [2, 4, 6, 8]})
"""

# Each is a cell, and the text of its result.
LIBRARIES = {
    "df.to_excel('a.xlsx'); pd.read_excel('a.xlsx').y.sum().item()": "20",
    "df.to_markdown().count('|')": "30",
    "df.style.highlight_max(subset='y').to_html().count('yellow')": "1",
    "df.to_parquet('a.parquet'); pd.read_parquet('a.parquet').equals(df)": "True",
    "(df.y.astype('int64[pyarrow]') + 1 > 5).sum()": "2",
    "df.name.astype('string[pyarrow]').str.upper()[0]": "A",
    "len(df.y.plot.kde().lines)": "1",
    "len(pd.read_html(io.StringIO(df.to_html()))[0])": "4",
    "import seaborn as sns; sns.boxplot(data=df, x='name', y='y').get_xlabel()": "name",
    "import statsmodels.formula.api as smf; round(smf.ols('y ~ x', df).fit().params.x)": "2",
    "import sympy; str(sympy.diff('x**3'))": "3*x**2",
    "import bs4; bs4.BeautifulSoup('<p>hi', 'lxml').p.text": "hi",
    "import docx; d = docx.Document(); d.add_heading('T'); d.save('a.docx')\n"
    "docx.Document('a.docx').paragraphs[0].text": "T",
    "import yaml, xlrd, requests, nbformat; yaml.safe_load('a: 1')['a']": "1",
}
IDIOMS = {
    "df.fillna(method='ffill').x[1].item()": "1.0",
    "df[['y']].applymap(str).y[0]": "2",
    "[len(pd.date_range('2024', '2025', freq=f)) for f in ('M', 'H', 'Y')]": "[12, 8785, 1]",
    "df.select_dtypes(include='object').columns[0] + str(df.name.dtype)": "nameobject",
    "c = df.copy(); c['x'].fillna(0, inplace=True); c.x[1].item()": "0.0",
    "float(np.trapz([1, 3]) + np.trapezoid([1, 3]) + np.in1d([1], [1])[0])": "5.0",
    "from scipy.integrate import simps, simpson; float(simps([1, 1, 1]))": "2.0",
    "from sklearn.metrics import mean_squared_error as e; float(e([0], [3], squared=False))": "3.0",
    "_, ax = plt.subplots(); ax.boxplot([[1], [2]], labels=['p', 'q'])\n"
    "ax.get_xticklabels()[1].get_text()": "q",
    "plt.cm.get_cmap('viridis', 3).N": "3",
    "import pypdf; df.plot().figure.savefig('a.pdf'); m = pypdf.PdfMerger()\n"
    "m.append('a.pdf'); m.append('a.pdf'); len(m.pages)": "2",
}


def test_cells(service):
    run = Sandbox.create(**service.patient).run_code
    assert run(SET_UP, timeout=PATIENCE).error is None
    expected = LIBRARIES | IDIOMS
    done = {code: run(code, timeout=PATIENCE) for code in expected}
    assert {code: cell.error or cell.text for code, cell in done.items()} == expected

    code = "import plotly.express as px; figure = px.bar(df, x='name', y='y')\n"
    shown = run(
        code + "figure.update_layout(titlefont={'size': 9}); figure.show()", timeout=PATIENCE
    )
    assert shown.error is None
    assert any(result.html or result.extra for result in shown.results)


GLYPHS = """
import io, warnings, matplotlib
import matplotlib.pyplot as plt, seaborn

def is_drawn(title, format="png"):
    with warnings.catch_warnings(record=True) as caught:
        warnings.simplefilter("always")
        plt.title(title, fontweight="bold")
        plt.savefig(io.BytesIO(), format=format)
        plt.close()
    return not any("missing from" in str(warning.message) for warning in caught)

def choose_absent_font():
    plt.rcParams["font.sans-serif"] = ["SimHei"]

matplotlib.use("Agg")
for change in int, seaborn.set_theme, lambda: plt.style.use("classic"), choose_absent_font:
    change()
    print(is_drawn("売上 销售 매출 बिक्री"), end=" ")
print(is_drawn("売上 बिक्री", "pdf"), is_drawn("ሰላም"))
"""


def test_plots_fall_back_on_fonts_for_cjk_and_devanagari(cloche):
    Path("glyphs.py").write_text(GLYPHS)
    done = cloche.json(f"--timeout={60 * cloche.slowdown}", "--code", "glyphs.py")
    assert done["stdout"] == "True True True True True False\n"


def test_warm_interpreter_has_one_thread_and_none_of_the_other_libraries(cloche):
    others = "scipy sklearn seaborn plotly statsmodels sympy requests openpyxl jedi pyarrow".split()  # noqa: SIM905
    Path("loaded.py").write_text(
        "import os, sys\n"
        f"print([name for name in {['pandas', *others]} if name in sys.modules])\n"
        "print(len(os.listdir('/proc/self/task')))"
    )
    assert cloche.json("--code", "loaded.py")["stdout"] == "['pandas']\n1\n"


TOOLS = r"""set -e
echo 'int main(void) { return 0; }' > a.c
printf '#include <cstdio>\n#include <string>\nint main() { puts(std::string("C++").data()); }'>b.cc
make -s a b; ./a; ./b
mkdir module; echo '{"name": "m", "version": "1.0.0", "main": "m.js"}' > module/package.json
echo 'module.exports = "npm"' > module/m.js
npm install --silent --offline ./module; node -p 'require("m")'
zip -q a.zip a.c; unzip -p a.zip | xz | xz -d | rg -o main
echo '{"k": "jq"}' | jq -r .k
echo x > c; diff c a.c | patch -s c; file -b --mime-type a.zip; cmp c a.c
wget --version | head -c 8; echo; ssh -V 2>&1 | head -c 7; echo
python3 -c 'import socket, os; s = socket.create_server(("", 8123)); os.system("ss -Htln 2>&-")' |
    grep -o :8123
"""


def test_compilers_and_tools_of_base(cloche):
    done = cloche.json(f"--timeout={60 * cloche.slowdown}", "--", "bash", "-c", TOOLS)
    assert (done["stdout"], done["stderr"]) == (
        "C++\nnpm\nmain\njq\napplication/zip\nGNU Wget\nOpenSSH\n:8123\n",
        "",
    )


def test_every_wheel_is_pinned_by_hash():
    def names(text):
        return {name.lower() for name in re.findall(r"^[\w-]+", text, re.MULTILINE)}

    pinned = (ROOT / "templates/python/requirements.txt").read_text().replace("\\\n", "")
    for line in pinned.splitlines()[1:]:
        assert re.fullmatch(r"[\w.-]+==[\w.]+( +--hash=sha256:[0-9a-f]{64}){1,2}", line)
    assert names((ROOT / "templates/python/requirements.in").read_text()) <= names(pinned)
