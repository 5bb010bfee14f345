"""The language server on files that belong together, open or not."""

import pytest
from lsprotocol import types
from pygls.exceptions import JsonRpcInvalidRequest

from tests.frameworks.editor import started
from tests.repositories import net

pytestmark = pytest.mark.asyncio

BLOCK = '[blocks.b]\nlayers = [{ type = "dense", units = 4 }]\n'
USER = """\
include = "b.toml"
input = { shape = [9], layout = "C" }
layers = [{ type = "b", expect = [4] }]
"""
MODEL = """\
from torch import nn
from sizes import WIDTH

# convplan: --input 1x4
def build():
    return nn.Linear(WIDTH, 2)
"""


async def test_a_spec_that_is_not_open_is_checked_when_its_block_is_saved(tmp_path):
    async with started(tmp_path, root=tmp_path) as editor:
        editor.write("user.toml", USER)
        editor.open("b.toml", BLOCK)
        editor.save("b.toml", BLOCK.replace("4", "5"))
        assert await editor.rules("user.toml") == ["expect-mismatch"]
        editor.change("b.toml", BLOCK)
        assert await editor.rules("user.toml") == []


async def test_a_marked_file_that_is_not_open_is_checked_when_its_module_changes(tmp_path):
    async with started(tmp_path, options={"python": True}, root=tmp_path) as editor:
        editor.write("model.py", MODEL)
        editor.write_outside("sizes.py", "WIDTH = 5\n")
        assert await editor.rules("model.py") == ["features-mismatch"]


async def test_a_file_and_a_link_to_it_each_have_their_own_text(tmp_path):
    async with started(tmp_path) as editor:
        editor.open("net.toml", net(1))
        (tmp_path / "link.toml").symlink_to("net.toml")
        editor.open("link.toml", net(1))
        await editor.findings("link.toml")
        editor.change("net.toml", net(1).replace("dense", "dnese"))
        (action,) = await editor.actions("net.toml")
        assert list(action.edit.changes) == [editor.uri("net.toml")]
        assert not await editor.actions("link.toml")


async def test_a_request_after_the_shutdown_is_refused(tmp_path):
    async with started(tmp_path) as editor:
        await editor.client.shutdown_async(None)
        with pytest.raises(JsonRpcInvalidRequest):
            await editor.client.text_document_hover_async(
                types.HoverParams(editor.document("net.toml"), types.Position(0, 0))
            )
        editor.client.exit(None)
        await editor.client._server.wait()
