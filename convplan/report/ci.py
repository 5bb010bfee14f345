"""Findings in the formats that CI systems read."""

import json
import os
import re
from collections import Counter
from collections.abc import Callable, Iterator, Sequence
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


def _repository_root(folder: Path) -> Path | None:
    return next((above for above in (folder, *folder.parents) if (above / ".git").exists()), None)


def _repository_path(found: Diagnostic) -> PurePath:
    """Annotations attach only to paths from the repository's root, wherever the command ran."""
    if not os.path.lexists(found.path):
        return PurePath(found.path)  # such as zoo:lenet5 or <stdin>
    real, as_given = Path(found.path).resolve(), Path(os.path.normpath(Path.cwd() / found.path))
    for root in (_repository_root(Path.cwd()), _repository_root(real.parent), Path.cwd()):
        for path in (real, as_given):
            if root and path.is_relative_to(root):
                return path.relative_to(root)
    return PurePath(found.path)


def _fingerprints(findings: Sequence[Diagnostic]) -> Iterator[str]:
    """For each finding a name of its own, which it keeps when lines move or figures change."""
    seen = Counter[str]()
    for found in findings:
        keys = [step for step in found.location if isinstance(step, str)]
        # A message opens with its subject, which alone tells two limits of the command line apart.
        subject = re.sub(r"[\d,]", "", found.message.partition(" ")[0])
        path = _repository_path(found).as_posix()
        identity = ascii((path, found.rule, found.layer, keys, subject))
        seen[identity] += 1
        yield sha256(f"{identity}{seen[identity]}".encode()).hexdigest()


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
    return [
        {
            "description": _full_text(found),
            "check_name": found.rule,
            "fingerprint": fingerprint,
            "severity": {"error": "major", "warning": "minor", "note": "info"}[found.severity],
            "location": {
                "path": _repository_path(found).as_posix(),
                "lines": {"begin": found.line or 1},
            },
        }
        for found, fingerprint in zip(findings, _fingerprints(findings), strict=True)
    ]


def _sarif_message(text: str) -> dict[str, str]:
    """In SARIF, {0} is a placeholder and [text](target) is a link."""
    return {"text": text.replace("{", "{{").replace("}", "}}").replace("](", "] (")}


def sarif(findings: Sequence[Diagnostic]) -> dict[str, Any]:
    rules = all_rules()
    indices = {name: index for index, name in enumerate(rules)}
    driver = {
        "name": "convplan",
        "version": __version__,
        "rules": [
            {
                "id": rule.name,
                "shortDescription": _sarif_message(rule.summary),
                "fullDescription": _sarif_message(rule.text),
                "help": _sarif_message(rule.text),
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
            "message": _sarif_message(_full_text(found)),
            "locations": [{"physicalLocation": _sarif_place(found)}],
            "partialFingerprints": {"convplan/v1": fingerprint},
        }
        for found, fingerprint in zip(findings, _fingerprints(findings), strict=True)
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
