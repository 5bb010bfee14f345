"""Findings in the formats that CI systems read."""

import json
from collections import Counter
from collections.abc import Callable, Sequence
from hashlib import sha256
from pathlib import Path, PurePath
from typing import Any
from urllib.parse import quote

from convplan import __version__
from convplan.diagnostics import Diagnostic
from convplan.lint.linter import all_rules
from convplan.text import printable


def _full_text(found: Diagnostic) -> str:
    notes = [f"note: {note}" for note in found.all_notes]
    help = [f"help: {found.help}"] * bool(found.help)
    return "\n".join(map(printable, [found.message, *notes, *help]))


def _repository_path(found: Diagnostic) -> PurePath:
    """Annotations attach only to paths relative to the checkout, where CI jobs run."""
    path = Path(found.path)
    return path.relative_to(Path.cwd()) if path.is_relative_to(Path.cwd()) else path


def _escaped(text: str, characters: str) -> str:
    return text.translate({ord(c): f"%{ord(c):02X}" for c in characters})


def github(findings: Sequence[Diagnostic]) -> str:
    lines = []
    for found in findings:
        properties = {
            "file": _repository_path(found).as_posix(),
            "line": found.line,
            "col": found.column,
            "endLine": found.line,
            "endColumn": found.end_column,
            "title": found.rule,
        }
        escaped = {k: _escaped(str(v), "%\r\n:,") for k, v in properties.items() if v is not None}
        head = ",".join(f"{key}={printable(value)}" for key, value in escaped.items())
        level = "notice" if found.severity == "note" else found.severity
        lines.append(f"::{level} {head}::" + _escaped(_full_text(found), "%\r\n"))
    return "\n".join(lines)


def gitlab(findings: Sequence[Diagnostic]) -> list[dict[str, Any]]:
    issues, seen = [], Counter[str]()
    for found in findings:
        # The fingerprint has no line number, so a finding keeps it when lines move.
        path = _repository_path(found).as_posix()
        identity = ascii((path, found.rule, found.message))
        seen[identity] += 1
        issues.append(
            {
                "description": _full_text(found),
                "check_name": found.rule,
                "fingerprint": sha256(f"{identity}{seen[identity]}".encode()).hexdigest(),
                "severity": {"error": "major", "warning": "minor", "note": "info"}[found.severity],
                "location": {"path": path, "lines": {"begin": found.line or 1}},
            }
        )
    return issues


def sarif(findings: Sequence[Diagnostic]) -> dict[str, Any]:
    rules = all_rules()
    indices = {name: index for index, name in enumerate(rules)}
    driver = {
        "name": "convplan",
        "version": __version__,
        "rules": [
            {
                "id": rule.name,
                "shortDescription": {"text": rule.summary},
                "fullDescription": {"text": rule.text},
                "help": {"text": rule.text},
                "defaultConfiguration": {"level": rule.severity},
            }
            for rule in rules.values()
        ],
    }
    results = [
        {
            "ruleId": found.rule,
            "ruleIndex": indices[found.rule],
            "level": found.severity,
            # In SARIF, [text](target) is a link.
            "message": {"text": _full_text(found).replace("](", "] (")},
            "locations": [{"physicalLocation": _sarif_place(found)}],
        }
        for found in findings
    ]
    run = {"tool": {"driver": driver}, "columnKind": "unicodeCodePoints", "results": results}
    return {
        "$schema": "https://json.schemastore.org/sarif-2.1.0.json",
        "version": "2.1.0",
        "runs": [run],
    }


def _sarif_place(found: Diagnostic) -> dict[str, Any]:
    path = _repository_path(found)
    uri = (
        Path(path).as_uri()
        if path.is_absolute()
        else quote(path.as_posix(), errors="surrogateescape")
    )
    region = {
        "startLine": found.line or 1,
        "startColumn": found.column,
        "endColumn": found.end_column,
    }
    return {"artifactLocation": {"uri": uri}, "region": {k: v for k, v in region.items() if v}}


FORMATS: dict[str, Callable[[Sequence[Diagnostic]], str]] = {
    "json": lambda findings: json.dumps([found.to_json() for found in findings], indent=2),
    "github": github,
    "sarif": lambda findings: json.dumps(sarif(findings), indent=2),
    "gitlab": lambda findings: json.dumps(gitlab(findings), indent=2),
}
