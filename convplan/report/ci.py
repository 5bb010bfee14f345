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

from convplan.diagnostics import Diagnostic, Edit, Fix, Related
from convplan.lint.rules import all_rules
from convplan.text import printable
from convplan.version import __version__

_GITLAB_SEVERITIES = {"error": "major", "warning": "minor", "note": "info"}


def _full_text(found: Diagnostic) -> str:
    lines = [found.message, *(f"note: {note}" for note in found.all_notes)]
    if found.help:
        lines.append(f"help: {found.help}")
    return "\n".join(map(printable, lines))


def _repository_root(folder: Path) -> Path | None:
    return next((above for above in (folder, *folder.parents) if (above / ".git").exists()), None)


def _repository_path(given: str) -> PurePath:
    """Annotations attach only to paths from the repository's root, wherever the command ran."""
    if not os.path.lexists(given):
        return PurePath(given)  # such as zoo:lenet5 or <stdin>
    real, as_given = Path(given).resolve(), Path(os.path.normpath(Path.cwd() / given))
    for root in (_repository_root(Path.cwd()), _repository_root(real.parent), Path.cwd()):
        for path in (real, as_given):
            if root and path.is_relative_to(root):
                return path.relative_to(root)
    return PurePath(given)


def _fingerprints(findings: Sequence[Diagnostic]) -> Iterator[str]:
    """For each finding a name of its own, which it keeps when lines move or figures change."""
    seen = Counter[str]()
    for found in findings:
        keys = [step for step in found.location if isinstance(step, str)]
        # A message opens with its subject, which alone tells two limits of the command line apart.
        subject = re.sub(r"[\d,]", "", found.message.partition(" ")[0])
        path = _repository_path(found.path).as_posix()
        identity = ascii((path, found.rule, found.layer, keys, subject))
        seen[identity] += 1
        yield sha256(f"{identity}{seen[identity]}".encode()).hexdigest()


def _escaped(text: str, characters: str) -> str:
    return text.translate({ord(c): f"%{ord(c):02X}" for c in characters})


def github(findings: Sequence[Diagnostic]) -> str:
    lines = []
    for found in findings:
        # GitHub takes columns only for a place within one line.
        end_line = found.end_line or found.line
        is_one_line = end_line == found.line
        properties = {
            "file": _repository_path(found.path).as_posix(),
            "line": found.line,
            "col": found.column if is_one_line else None,
            "endLine": end_line,
            "endColumn": found.end_column if is_one_line else None,
            "title": found.rule,
        }
        escaped = {k: _escaped(str(v), "%\r\n:,") for k, v in properties.items() if v is not None}
        head = ",".join(f"{key}={printable(value)}" for key, value in escaped.items())
        level = "notice" if found.severity == "note" else found.severity
        lines.append(f"::{level} {head}::" + _escaped(_full_text(found), "%\r\n"))
    return "\n".join(lines)


def _gitlab_place(path: str, line: int | None, end_line: int | None) -> dict[str, Any]:
    lines = {"begin": line or 1}
    if end_line and end_line != line:
        lines["end"] = end_line
    return {"path": _repository_path(path).as_posix(), "lines": lines}


def gitlab(findings: Sequence[Diagnostic]) -> list[dict[str, Any]]:
    return [
        {
            "description": _full_text(found),
            "check_name": found.rule,
            "fingerprint": fingerprint,
            "severity": _GITLAB_SEVERITIES[found.severity],
            "location": _gitlab_place(found.path, found.line, found.end_line),
            "other_locations": [
                _gitlab_place(place.path, place.line, place.line) for place in found.related
            ],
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
        _sarif_result(found, indices[found.rule], fingerprint)
        for found, fingerprint in zip(findings, _fingerprints(findings), strict=True)
    ]
    run = {"tool": {"driver": driver}, "columnKind": "unicodeCodePoints", "results": results}
    return {
        "$schema": "https://json.schemastore.org/sarif-2.1.0.json",
        "version": "2.1.0",
        "runs": [run],
    }


def _sarif_result(found: Diagnostic, rule_index: int, fingerprint: str) -> dict[str, Any]:
    place = {"artifactLocation": _sarif_file(found.path), "region": _sarif_region(found)}
    result = {
        "ruleId": found.rule,
        "ruleIndex": rule_index,
        "level": found.severity,
        "message": _sarif_message(_full_text(found)),
        "locations": [{"physicalLocation": place}],
        "partialFingerprints": {"convplan/v1": fingerprint},
    }
    if found.related:
        result["relatedLocations"] = [
            _sarif_related(number, related) for number, related in enumerate(found.related, 1)
        ]
    if found.fixes:
        result["fixes"] = [_sarif_fix(fix) for fix in found.fixes]
    return result


def _sarif_file(given: str) -> dict[str, str]:
    path = _repository_path(given)
    if path.is_absolute():
        return {"uri": Path(path).as_uri()}
    return {"uri": quote(path.as_posix(), errors="surrogateescape")}


def _sarif_region(place: Diagnostic | Edit) -> dict[str, int]:
    region = {
        "startLine": place.line or 1,
        "startColumn": place.column,
        "endLine": place.end_line,
        "endColumn": place.end_column,
    }
    return {key: value for key, value in region.items() if value}


def _sarif_related(number: int, related: Related) -> dict[str, Any]:
    region = {"startLine": related.line or 1, "startColumn": related.column or 1}
    return {
        "id": number,
        "message": _sarif_message(printable(related.message)),
        "physicalLocation": {"artifactLocation": _sarif_file(related.path), "region": region},
    }


def _sarif_fix(fix: Fix) -> dict[str, Any]:
    by_file: dict[str, list[dict[str, Any]]] = {}
    for edit in fix.edits:
        replacement = {"deletedRegion": _sarif_region(edit), "insertedContent": {"text": edit.text}}
        by_file.setdefault(edit.path, []).append(replacement)
    return {
        "description": _sarif_message(printable(fix.title)),
        "artifactChanges": [
            {"artifactLocation": _sarif_file(path), "replacements": replacements}
            for path, replacements in by_file.items()
        ],
        "properties": {"safe": fix.safe},
    }


FORMATS: dict[str, Callable[[Sequence[Diagnostic]], str]] = {
    "json": lambda findings: json.dumps([found.to_json() for found in findings], indent=2),
    "github": github,
    "sarif": lambda findings: json.dumps(sarif(findings), indent=2),
    "gitlab": lambda findings: json.dumps(gitlab(findings), indent=2),
}
