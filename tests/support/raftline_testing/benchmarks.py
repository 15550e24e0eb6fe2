"""What the suites' benchmarks share: their command line, and the table that they print."""

import argparse
import tempfile
from collections.abc import Callable, Iterator, Mapping, Sequence
from pathlib import Path


def chosen_loads(
    about: str | None, loads: Sequence[Callable[..., None]], further_flags: Mapping[str, str] | None = None
) -> Iterator[tuple[Callable[..., None], Path, argparse.Namespace]]:
    """Parses the command line and begins the table. Gives each load with a folder that lasts for its turn.

    `further_flags` has the help of each flag that takes a value.
    """
    by_name = {load.__name__: load for load in loads}
    parser = argparse.ArgumentParser(description=about, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("--only", choices=by_name, action="append")
    parser.add_argument(
        "--quick", action="store_true", help="tiny sizes, which only try the benchmark itself"
    )
    parser.add_argument("--folder", help="for the nodes' data")
    for flag, text in (further_flags or {}).items():
        parser.add_argument(flag, help=text)
    options = parser.parse_args()
    print("| Measure | Figure | Target | Holds |\n|---|---|---|---|")
    for name in options.only or by_name:
        with tempfile.TemporaryDirectory(dir=options.folder) as folder:
            yield by_name[name], Path(folder), options


def report(what: str, figure: str, target: str = "", holds: bool = True) -> None:
    verdict = "" if not target else "yes" if holds else "**no**"
    print(f"| {what} | {figure} | {target} | {verdict} |", flush=True)
