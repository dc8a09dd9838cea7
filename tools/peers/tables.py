"""The page's tables, in Markdown."""

from collections.abc import Iterable, Mapping, Sequence
from typing import Any

from peers import names
from peers.comparison import Comparison

LEADING_COLUMNS = (names.FLOOR, *names.OUR_FORMS)


def number(value: float) -> str:
    return f"{value:#.3g}" if 0 < value < 99.95 else f"{value:,.0f}"


def markdown(header: Sequence[str], rows: Iterable[Sequence[str]], alignment: str = "---:") -> str:
    lines = [header, ["---", *[alignment] * (len(header) - 1)], *rows]
    return "\n".join(f"| {' | '.join(each.replace('|', '&#124;') for each in line)} |" for line in lines)


def _ratio(lead: float | None) -> str:
    if lead is None:
        return ""
    return f"**{min(lead, 0.99):.2f}, a loss**" if lead < 1 else number(lead)


def _listed(figures: Mapping[str, float]) -> str:
    return "; ".join(f"{who} {value:,g}" for who, value in figures.items())


def _remarks(rows: Sequence[Comparison]) -> str:
    remarks: dict[str, list[str]] = {}
    for row in rows:
        for who, answer in row.answers.items():
            for key, opening in (("failure", f"{who} failed"), ("note", who)):
                if key in answer:
                    remarks.setdefault(f"{opening}: {answer[key]}", []).append(row.name)
    lines = (f"- {text} ({'; '.join(at) if len(at) < 4 else f'{len(at)} rows'})" for text, at in remarks.items())
    return "\n".join(lines)


def figures(rows: Sequence[Comparison], main_run: str, suffix: str = "") -> str:
    """`suffix` ends every row's name, and is left out."""
    if not rows:
        return "*Not measured.*"
    present = dict.fromkeys(who for row in rows for who in row.answers)
    columns = [who for who in LEADING_COLUMNS if who in present] + [
        who for who in present if who not in LEADING_COLUMNS
    ]
    has_one_unit = len({row.unit for row in rows}) == 1

    def cell(answer: Mapping[str, Any] | None) -> str:
        if answer is None:
            return ""
        text = number(answer["value"]) if "value" in answer else "failed"
        return text if answer["run"] == main_run else f"{text} <sup>run {answer['run']}</sup>"

    cells = {who: [cell(row.answers.get(who)) for row in rows] for who in columns}
    cells["Lead"] = [_ratio(row.lead_over(row.peers)) for row in rows]
    cells["Published, not reproduced"] = [_listed(row.published) for row in rows]
    cells["Lead over that"] = [_ratio(row.lead_over(row.published)) for row in rows]
    cells = {title: column for title, column in cells.items() if any(column)}
    cases = [row.name.removesuffix(suffix) + ("" if has_one_unit else f", {row.unit}") for row in rows]
    table = markdown([rows[0].unit if has_one_unit else "Case", *cells], zip(cases, *cells.values(), strict=True))
    return f"{table}\n\n{_remarks(rows)}".rstrip()


def losses(rows: Sequence[Comparison]) -> str:
    lines = []
    for row in rows:
        if "failure" in row.answers.get(names.OURS, {}):
            lines.append([f"{row.name}, {row.unit}", "failed", "", ""])
        for others, mark in ((row.peers, ""), (row.published, ", published")):
            lead = row.lead_over(others)
            if lead is not None and lead < 1:
                best = min(others, key=others.__getitem__)
                figures = number(row.values[names.OURS]), f"{number(others[best])} ({best}{mark})"
                lines.append([f"{row.name}, {row.unit}", *figures, f"{min(lead, 0.99):.2f}"])
    return markdown(["Case", names.OURS, "Better", "Lead"], lines) if lines else "There are none in these results."


def odd_lengths(rows: Sequence[Comparison]) -> str:
    times = {row.name: row.values[names.OURS] for row in rows if names.OURS in row.values}

    def ratio(op: str, mode: str) -> str:
        odd, even = (times.get(f"{op}, L {length}, {mode}") for length in (385, 384))
        return number(odd / even) if odd and even else ""

    ops = dict.fromkeys(name.partition(",")[0] for name in times if ", L 385, " in name)
    lines = [[op, ratio(op, "inference"), ratio(op, "training")] for op in ops]
    return markdown(["Time at L 385 over that at 384", "Inference", "Training"], lines) if lines else ""


def peak_memory(rows: Sequence[Comparison]) -> str:
    found = {
        row.name.removesuffix(", inference"): peaks
        for row in rows
        if (peaks := {who: each["pair_tensors"] for who, each in row.answers.items() if "pair_tensors" in each})
    }
    columns = list(dict.fromkeys(who for peaks in found.values() for who in peaks))
    lines = [[name, *(number(peaks[who]) if who in peaks else "" for who in columns)] for name, peaks in found.items()]
    return markdown(["Peak memory in inference beyond the inputs, in pair tensors", *columns], lines) if lines else ""


def runs(all_runs: Mapping[str, Mapping[str, Any]]) -> str:
    def scope(run: Mapping[str, Any]) -> str:
        parts = [", ".join(run["suites"])]
        parts += [f"only the rows `{run['rows']}`"] if run["rows"] else []
        parts += [f"only {', '.join(run['peers'])}"] if run["peers"] else []
        parts += [f"also {', '.join(run['also'])}"] if run["also"] else []
        parts += [f"**{suite} stopped on a {reason}**" for suite, reason in run["failed_suites"].items()]
        return "; ".join(parts + ([] if run["finished"] else ["**cut short**"]))

    def machine(run: Mapping[str, Any]) -> str:
        rates = f"copy {run['terabytes_per_second']:.2f} TB/s, bf16 product {run['teraflops']:.0f} TFLOP/s"
        return f"{run['gpu']} ({rates}), {run['cores']} cores"

    lines = (
        [f"{key}, {run['date']}", machine(run), ", ".join(map(" ".join, run["versions"].items())), scope(run)]
        for key, run in all_runs.items()
    )
    return markdown(["Run", "Card", "Software", "Suites"], lines, "---")
