"""Which cases a command line asks for."""

from argparse import ArgumentParser
from fnmatch import fnmatchcase


def choose(parser: ArgumentParser, names: list[str], patterns: list[str] | None) -> list[str]:
    """The names that match a pattern, or all if there is none. A pattern that matches nothing is an error."""
    patterns = patterns or ["*"]
    for pattern in patterns:
        if not any(_matches(name, pattern, names) for name in names):
            parser.error(f"no case matches '{pattern}'; there are: {', '.join(names)}")
    return [name for name in names if any(_matches(name, pattern, names) for pattern in patterns)]


def _matches(name: str, pattern: str, names: list[str]) -> bool:
    """A pattern stands for a family, unless it is one case's whole name."""
    return fnmatchcase(name, pattern) or (pattern not in names and fnmatchcase(name, f"{pattern}-*"))
