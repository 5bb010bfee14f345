"""The files as the editor has them, saved or not, and else as they are on disk."""

import os
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path

from pygls.uris import to_fs_path
from pygls.workspace import PositionCodec

from convplan.server.texts import Text
from convplan.spec.includes import read_regular_file
from convplan.spec.source import ZOO_PREFIX, zoo_paths


@dataclass
class OpenFile:
    uri: str
    path: str  # as the commands would be given it
    language: str
    version: int
    text: Text

    @cached_property
    def key(self) -> str:
        return key_of(self.path)

    @property
    def is_toml(self) -> bool:
        return self.language == "toml" or self.path.lower().endswith(".toml")

    @property
    def is_python(self) -> bool:
        return self.path.endswith(".py")


def path_of(uri: str) -> str:
    """A text that is no file is named in angle brackets, as standard input is."""
    return to_fs_path(uri) or f"<{uri}>"


def key_of(path: str) -> str:
    """One spelling for all the paths that lead to a file."""
    if path.startswith("<"):
        return path
    if path.startswith(ZOO_PREFIX):
        path = str(zoo_paths().get(path.removeprefix(ZOO_PREFIX), path))
    return os.path.normcase(os.path.realpath(path))


class Files:
    def __init__(self, codec: PositionCodec) -> None:
        self.codec = codec
        self.open: dict[str, OpenFile] = {}
        """By key."""

    def at(self, uri: str) -> OpenFile | None:
        return self.open.get(key_of(path_of(uri)))

    def uri(self, key: str) -> str:
        if key in self.open:
            return self.open[key].uri
        return Path(key).absolute().as_uri()

    def text(self, key: str) -> Text:
        """A file that can't be read is empty here. A check says what is wrong with it."""
        if key in self.open:
            return self.open[key].text
        return self.saved_text(key)

    def saved_text(self, key: str) -> Text:
        try:
            content = read_regular_file(key)
        except (OSError, ValueError):
            content = b""
        # An editor that opens the file leaves its byte order mark out of the positions.
        return Text(content.decode("utf-8-sig", errors="replace"), self.codec)
