"""corpus.py pack|unpack FILE FOLDER: between our one input to a line, and libFuzzer's to a file."""

import string
import sys
from pathlib import Path
from urllib.parse import quote_from_bytes, unquote_to_bytes

verb, file, folder = sys.argv[1], Path(sys.argv[2]), Path(sys.argv[3])
if verb == "pack":
    safe = string.punctuation.replace("%", "")
    lines = (quote_from_bytes(path.read_bytes(), safe) + "\n" for path in folder.iterdir())
    file.write_text("".join(sorted(lines)))
else:
    folder.mkdir(parents=True, exist_ok=True)
    for number, line in enumerate(file.read_text().splitlines()):
        (folder / f"kept-{number}").write_bytes(unquote_to_bytes(line))
