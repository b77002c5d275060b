"""The measurements as tables and a plot."""

import json
from dataclasses import dataclass
from pathlib import Path

import numpy as np


@dataclass(frozen=True)
class Result:
    gigabytes: float  # A second, to each reader: the median of the repeats.
    spread: float  # Half their range, as a share of that.
    cores: float = 0
    p50: float = 0
    p99: float = 0


_NOT_PLOTTED = ("ipcpipe-batch-1024", "ipcpipe-read-batch", "ipcpipe-read-batch-1ms")

Results = dict[tuple[str, int, int], Result]


def load(path: Path) -> Results:
    results = {}
    for row in map(json.loads, path.read_text().splitlines()):
        repeats, more = row["repeats"], []
        rates = [each["rate"] * row["bytes"] / 1e9 for each in repeats]
        if row["readers"]:
            latencies = np.concatenate([each["us"] for each in repeats])
            cores = np.median([each["cores"] for each in repeats])
            more = [cores, *np.percentile(latencies, [50, 99])]
        rate, key = np.median(rates), (row["transport"], row["bytes"], row["readers"])
        results[key] = Result(rate, np.ptp(rates) / 2 / rate, *more)
    return results


def size_name(nbytes: int) -> str:
    return f"{nbytes >> 20} MiB" if nbytes >> 20 else f"{nbytes >> 10} KiB"


def _transports(results: Results) -> list[str]:
    return list(dict.fromkeys(transport for transport, _, readers in results if readers))


def tables(results: Results) -> str:
    batched = [each for each in _transports(results) if "batch" in each]
    single = [each for each in _transports(results) if each not in batched]
    return "\n\n".join(_table(results, group) for group in (single, batched) if group)


def _table(results: Results, transports: list[str]) -> str:
    """Each cell: GB/s and its spread, cores; then p50 / p99 in microseconds. The best is bold."""
    lines = [["Block", "Readers", "Bare copy", *transports], ["---"] * (3 + len(transports))]
    for nbytes, readers in sorted({key[1:] for key in results if key[0] in transports}):
        row = [results.get((transport, nbytes, readers)) for transport in transports]
        bare = results.get(("bare", nbytes, 0))
        cells = [_cell(each, [other for other in row if other]) if each else "" for each in row]
        lines.append([size_name(nbytes), readers, f"{bare.gigabytes:.3g}" if bare else "", *cells])
    return "\n".join(f"| {' | '.join(map(str, line))} |" for line in lines)


def _cell(result: Result, row: list[Result]) -> str:
    rate, p50 = f"{result.gigabytes:.3g}", f"{result.p50:,.0f}"
    if result.gigabytes == max(each.gigabytes for each in row):
        rate = f"**{rate}**"
    if result.p50 == min(each.p50 for each in row):
        p50 = f"**{p50}**"
    return f"{rate} ±{result.spread:.0%}, {result.cores:.1f}c<br>{p50} / {result.p99:,.0f}"


def plot(results: Results, path: Path) -> None:
    from matplotlib.figure import Figure

    results = {key: each for key, each in results.items() if key[0] not in _NOT_PLOTTED}
    counts = sorted({readers for _, _, readers in results if readers})
    sizes = sorted({nbytes for _, nbytes, _ in results})
    figure = Figure(figsize=(3.6 * len(counts), 6.4), layout="constrained")
    axes = figure.subplots(2, len(counts), sharex=True, sharey="row", squeeze=False)
    for (rates, delays), readers in zip(axes.T, counts, strict=True):
        for index, transport in enumerate(["bare", *_transports(results)]):
            keys = [(transport, nbytes, readers if index else 0) for nbytes in sizes]
            found = {key[1]: results[key] for key in keys if key in results}
            style = (
                {"color": f"C{index - 1}", "marker": "."} if index else {"color": "k", "ls": ":"}
            )
            rates.plot(
                found.keys(), [r.gigabytes for r in found.values()], label=transport, **style
            )
            if index:
                delays.plot(found.keys(), [r.p50 for r in found.values()], **style)
        rates.set(title=f"{readers} reader{'s' * (readers > 1)}", xscale="log")
        delays.set(yscale="log", xlabel="block")
        delays.set_xticks(sizes, map(size_name, sizes), fontsize=8, rotation=45)
        delays.minorticks_off()
    axes[0, 0].set_ylabel("GB/s to each reader")
    axes[1, 0].set_ylabel("median µs, send to last kernel done")
    axes[0, 0].legend(fontsize=8)
    figure.savefig(path, dpi=100)
