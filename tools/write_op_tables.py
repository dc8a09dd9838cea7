#!/usr/bin/env python3
"""Writes each op's tables into the manual, from what `warpkiln list NAME --json` says of the op.

A page asks for them with the line `<!-- tables of NAME -->`, followed by the line `<!-- end of tables -->`.
"""

import argparse
import json
import re
import shutil
import subprocess
from pathlib import Path
from typing import Any

ROOT = Path(__file__).resolve().parents[1]
TABLES = re.compile(r"^<!-- tables of (\w+) -->\n.*?^<!-- end of tables -->$", re.MULTILINE | re.DOTALL)
# The manual explains these once, for all the ops that have them.
COMMON = ("precision", "backend", "eps", "inf", "math_dtype", "accumulate")
# Networks make these from the pair ops, so users need no tables of them.
MADE_BY_FUSION = {"pair_rows", "pair_contraction", "pair_attention"}
# Descriptions that add nothing to a tensor's name and the op's formula. Without them, tensors of one shape share a row.
OBVIOUS = re.compile(r"(The|An) \w+|The .*'s (weights|bias)|(Goes with|Makes?|Projects? the|Of the|Is added to)[^,;]*")
RANGES = {
    r"a whole number from (\d+) to (\d+)": r"\1–\2",  # noqa: RUF001
    r"a multiple of 8 from 8 to (\d+)": r"8, 16, … \1",
    r"a number.* that fits f32": "a number",
}


def ask(cli: str, *words: str) -> dict[str, Any]:
    return json.loads(subprocess.run([cli, "list", *words, "--json"], check=True, stdout=subprocess.PIPE).stdout)


def table(header: list[str], rows: list[list[str]]) -> str:
    lines = [f"| {' | '.join(row)} |" for row in [header, *rows]]
    return "\n".join([lines[0], "|---" * len(header) + "|", *lines[1:]]) if rows else ""


def escaped(text: str) -> str:
    return re.sub(r"([*|])", r"\\\1", text)


def tensor_rows(op: dict[str, Any]) -> list[list[str]]:
    names: dict[tuple[str, str], list[str]] = {}
    for tensor in op["tensors"]:
        # A dtype that is a parameter follows the tensor that the caller passes.
        shape = f"`{tensor['shape']}`" + ("" if tensor["dtype"].endswith("dtype") else f" {tensor['dtype']}")
        notes = [] if tensor["role"] == "in" else ["Output"]
        if not OBVIOUS.fullmatch(tensor["description"]):
            notes.append(escaped(tensor["description"]))
        names.setdefault((shape, ". ".join(notes)), []).append(f"`{tensor['name']}`{'?' if tensor['flag'] else ''}")
    return [[", ".join(alike), *cells] for cells, alike in names.items()]


def values_of(parameter: dict[str, str]) -> str:
    values, default = parameter["range"], parameter["default"]
    if values == "true or false":
        values = "one of false, true"
    if values.startswith("one of "):
        choices = values.removeprefix("one of ").split(", ")
        values = ", ".join(f"**`{choice}`**" if choice == default else f"`{choice}`" for choice in choices)
        if default in choices:
            return values
    for pattern, short in RANGES.items():
        values = re.sub(pattern, short, values)
    # A long text is listed as a digest, which tells a reader nothing.
    return values if "#" in default else f"{values} (**{default}**)"


def parameter_rows(op: dict[str, Any]) -> list[list[str]]:
    return [
        [f"`{each['name']}`", values_of(each), escaped(each["description"])]
        for each in op["parameters"]
        if each["name"] not in COMMON and not re.fullmatch(r"has_\w+|\w*dtype", each["name"])
    ]


def tables_of(op: dict[str, Any]) -> str:
    sizes = [f"`{size['name']}` ({escaped(size['description'])})" for size in op["sizes"]]
    common = [f"`{each['name']}`" for each in op["parameters"] if each["name"] in COMMON]
    parts = [
        table(["Parameter", "Values", "Meaning"], parameter_rows(op)),
        f"Sizes: {', '.join(sizes)}." + (f" Common attributes: {', '.join(common)}." if common else ""),
        table(["Tensor", "Shape", "Notes"], tensor_rows(op)),
    ]
    return "\n\n".join([f"<!-- tables of {op['name']} -->", *filter(None, parts), "<!-- end of tables -->"])


def current_pages(cli: str) -> dict[Path, str]:
    """The text that each page should have."""
    pages = {page: page.read_text(encoding="utf-8") for page in sorted((ROOT / "docs").glob("*.md"))}
    placed = {name for text in pages.values() for name in TABLES.findall(text)}
    ops = {op["name"] for op in ask(cli)["ops"] if not op["name"].endswith("_backward")} - MADE_BY_FUSION
    if absent := sorted(ops - placed):
        raise SystemExit(f"No page of docs/ has the tables of {', '.join(absent)}.\n{__doc__}")
    if unknown := sorted(placed - ops):
        raise SystemExit(f"docs/ has tables of {', '.join(unknown)}, which {cli} lacks. Rebuild it, or remove them.")
    return {page: TABLES.sub(lambda found: tables_of(ask(cli, found[1])), text) for page, text in pages.items()}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--cli", default=str(ROOT / "build/bin/warpkiln"), help="the warpkiln command to ask")
    cli = parser.parse_args().cli
    if not shutil.which(cli):
        parser.error(f"{cli} was not found; run tools/quickstart.sh, or name another with --cli")
    for page, text in current_pages(cli).items():
        if text != page.read_text(encoding="utf-8"):
            page.write_text(text, encoding="utf-8")
            print(f"Wrote {page.relative_to(ROOT)}")


if __name__ == "__main__":
    main()
