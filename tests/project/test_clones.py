"""`diff --base` in the repositories that teams have: branched, nested, sparse and partial."""

import subprocess
from pathlib import Path

import pytest

import convplan
from tests.repositories import commit, git, keras_model, net, write

USER = (
    'include = "blocks/b.toml"\ninput = { shape = [9], layout = "C" }\nlayers = [{ type = "b" }]\n'
)
LOCAL = ["-c", "protocol.file.allow=always"]


def block(units):
    return f'[blocks.b]\nlayers = [{{ type = "dense", units = {units} }}]\n'


def statuses(base="HEAD", *paths, **options):
    result = convplan.diff_base(base, paths or ".", **options)
    return {one.title: one.status for one in result.networks}


@pytest.fixture(autouse=True)
def enter(convplan, tmp_path, monkeypatch):
    """Starts in the repository `ours`. The function makes another, or goes back to one."""

    def enter(name):
        if not (tmp_path / name).exists():
            git("init", "-b", "main", str(tmp_path / name))
        monkeypatch.chdir(tmp_path / name)

    enter("ours")
    return enter


@pytest.fixture
def submodule(enter):
    enter("theirs")
    commit({"b.toml": block(10), "own.toml": net(1)})
    enter("ours")
    git(*LOCAL, "submodule", "add", "../theirs", "blocks")
    commit({"user.toml": USER})


def test_what_happened_on_the_other_branch_is_no_change():
    commit({"a.toml": net(100), "gone.toml": net(1)})
    git("branch", "work")
    Path("gone.toml").unlink()
    commit({"a.toml": net(1), "new.toml": net(2)})
    git("switch", "work")
    assert statuses("main") == {"a.toml": "unchanged", "gone.toml": "unchanged"}


def test_a_shallow_clone_without_a_merge_base_compares_with_the_commit(enter, tmp_path):
    commit({"a.toml": net(1)})
    git("branch", "old")
    commit({"a.toml": net(2)})
    git("clone", "--depth=1", "--no-single-branch", Path.cwd().as_uri(), "../shallow")
    enter("shallow")
    assert statuses("origin/old") == {"a.toml": "changed"}


def test_a_submodule_is_read_as_it_was(submodule, enter):
    assert statuses() == {"blocks/own.toml": "unchanged", "user.toml": "unchanged"}
    enter("ours/blocks")
    commit({"b.toml": block(1000), "own.toml": net(100)})
    enter("ours")
    commit({})
    result = convplan.diff_base("HEAD^", ".", limits={"params": "+5%"})
    assert [found.message[:28] for found in result.errors] == [
        "params grew from 10 to 1,000",
        "params grew from 100 to 10,0",
    ]
    assert statuses("HEAD^", "blocks/own.toml") == {"blocks/own.toml": "changed"}


def test_a_submodule_that_is_not_there_is_named_or_fails(submodule, enter):
    commit({"a.toml": net(1)})
    git("submodule", "deinit", "blocks")
    result = convplan.diff_base("HEAD", ["a.toml", "blocks"])
    assert result.ok
    assert "left out blocks: this submodule is not checked out" in result.to_markdown()
    git("update-index", "--cacheinfo", f"160000,{'1' * 40},blocks")
    (error,) = convplan.diff_base("HEAD", ["a.toml", "blocks"]).errors
    assert "has changed and is not checked out" in error.message


def test_the_past_of_a_file_outside_the_repository_is_not_known(convplan):
    write({"../blocks/b.toml": block(10)})
    commit({"user.toml": USER.replace("blocks/", "../blocks/")})
    result = convplan("diff", "--base", "HEAD", "--limit", "params=+5%")
    assert result.exit_code == 1
    assert "lies outside the repository" in result.output


def test_a_sparse_checkout_has_removed_nothing():
    files = {"in/a.toml": net(1), "out/b.toml": net(1), "out/m.json": keras_model(1)}
    commit(files | {"user.toml": USER, "blocks/b.toml": block(1)})
    commit({"out/b.toml": net(2), "out/m.json": keras_model(2)})
    git("sparse-checkout", "set", "in")
    assert not Path("out").exists()
    assert set(statuses().values()) == {"unchanged"}
    assert statuses("HEAD^", "out", "out/m.json") == {
        "out/b.toml": "changed",
        "out/m.json": "changed",
    }


def test_a_hook_in_a_linked_worktree(enter, monkeypatch, tmp_path):
    commit({"specs/a.toml": net(1), "specs/b.toml": net(2)})
    git("worktree", "add", "../linked")
    enter("linked")
    own = tmp_path / "ours" / ".git" / "worktrees" / "linked"
    monkeypatch.setenv("GIT_DIR", str(own))  # as git sets them for a hook there
    monkeypatch.setenv("GIT_INDEX_FILE", str(own / "index"))
    assert statuses("HEAD", "specs") == {"specs/a.toml": "unchanged", "specs/b.toml": "unchanged"}


def test_a_blobless_clone_fetches_only_what_it_needs(enter):
    def missing():
        command = ["git", "rev-list", "--objects", "--all", "--missing=print"]
        return subprocess.run(command, capture_output=True, text=True).stdout.count("?")

    for version in (1, 2):
        commit({"a.toml": net(version)} | {f"{n}.txt": f"{n} {version}" for n in range(5)})
    git("config", "uploadpack.allowFilter", "true")
    git("clone", "--filter=blob:none", Path.cwd().as_uri(), "../partial")
    enter("partial")
    assert missing() == 6
    assert statuses("HEAD^") == {"a.toml": "changed"}
    assert missing() == 5


def test_a_pointer_of_git_lfs_is_named(convplan):
    def pointer(digit):
        return f"version https://git-lfs.github.com/spec/v1\noid sha256:{digit * 64}\nsize 9\n"

    commit({"m.onnx": pointer("1")})
    write({"m.onnx": pointer("2")})
    for words in (["diff", "--base", "HEAD"], ["check", "m.onnx"]):
        result = convplan(*words)
        assert result.exit_code
        assert "m.onnx is a Git LFS pointer" in result.output


def test_a_marked_file_is_named_as_left_out_and_is_not_run(convplan):
    marked = "open('ran', 'w')\n# convplan: --input 1x4\nclass Net: ...\n"
    commit({"a.toml": net(1), "model.py": marked})
    for form in ("text", "markdown", "json"):
        result = convplan("diff", "--base", "HEAD", "--format", form)
        assert "left out 1 marked Python file (model.py)" in result.stdout.replace("\\", "")
    assert not Path("ran").exists()
