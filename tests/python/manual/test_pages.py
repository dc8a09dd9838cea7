"""The manual's tables, links and excerpts agree with what they stand for."""

import re
import sys
from pathlib import Path

from write_op_tables import ROOT, current_pages

PAGES = [*ROOT.glob("*.md"), *ROOT.glob("docs/*.md"), *ROOT.glob("examples/*/README.md")]


def prose_of(page):
    return re.sub(r"```.*?```", "", page.read_text(), flags=re.DOTALL)


def anchors_of(page):
    headings = re.findall(r"^#+ (.*)", prose_of(page), re.MULTILINE)
    return {re.sub(r"[^\w\- ]", "", heading.lower()).replace(" ", "-") for heading in headings}


def test_the_tables_of_the_ops_are_current():
    pages = current_pages(str(Path(sys.executable).with_name("warpkiln")))
    assert "| `p_in_weight` | `[2*hidden, C]` |" in pages[ROOT / "docs/ops.md"]
    stale = [page.name for page, text in pages.items() if text != page.read_text()]
    assert not stale, "run tools/write_op_tables.py"


def test_every_link_leads_to_a_file_and_a_heading():
    broken, reached = [], set()
    for page in PAGES:
        for path, anchor in re.findall(r"\]\((?!\w+:)([^)#]*)#?([^)]*)\)", prose_of(page)):
            target = (page.parent / path).resolve() if path else page
            reached.add(target)
            if not target.exists() or (anchor and anchor not in anchors_of(target)):
                broken.append(f"{page.name}: {path}#{anchor}")
    assert not broken
    assert set(ROOT.glob("docs/*.md")) <= reached


def test_the_tour_of_a_kernel_quotes_its_source():
    folder = ROOT / "kernel_templates/atoms"
    source = "".join(file.read_text() for file in [folder / "windows.cuh", *folder.glob("attend_windows/*")])
    source = "".join(source.replace("#pragma unroll", "").split())
    excerpts = re.findall(r"```(?:cuda|json)\n(.*?)```", (ROOT / "docs/kernel-tour.md").read_text(), re.DOTALL)
    assert excerpts
    assert not [excerpt for excerpt in excerpts if "".join(excerpt.split()) not in source]
