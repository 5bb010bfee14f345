"""The files as the editor has them, saved or not, and else as they are on disk."""

import os
from dataclasses import dataclass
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
    key: str  # the real path; but the URI where another open file, such as a link to it, has that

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

    def add(self, uri: str, language: str, version: int, content: str) -> OpenFile:
        path = path_of(uri)
        key = key_of(path)
        if earlier := self.at(uri):
            key = earlier.key
        elif key in self.open:
            key = uri
        self.open[key] = OpenFile(uri, path, language, version, Text(content, self.codec), key)
        return self.open[key]

    def on_disk(self, path: Path) -> OpenFile:
        """A file that the editor has not opened, to be checked all the same."""
        key = key_of(str(path))
        return OpenFile(self.uri(key), str(path), "", 0, self.saved_text(key), key)

    def at(self, uri: str) -> OpenFile | None:
        return self._spelled(path_of(uri))

    def key(self, path: str) -> str:
        """A file and a link to it may both be open, each with a text of its own."""
        file = self._spelled(path)
        return file.key if file else key_of(path)

    def _spelled(self, path: str) -> OpenFile | None:
        wanted = os.path.normcase(path)
        return next((f for f in self.open.values() if os.path.normcase(f.path) == wanted), None)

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
