"""`aoe bank ...`, as a user types it."""

import json
import os
import subprocess
import sys
from pathlib import Path

import pytest

AOE = Path(sys.executable).with_name("aoe")
FIXTURES = Path(__file__).parents[1] / "bank" / "version_1"
EXPORT = (FIXTURES / "chip.jsonl").read_text()
KEY = "matmul.f32/64x64x64/t2"
CHIP = ("--soc_version", "chip")
NAMED = ("--with_authors", *CHIP)


def bank(root, *arguments, status=0, stdin=None):
    result = subprocess.run(
        [AOE, "bank", *arguments],
        env={**os.environ, "TUNE_BANK_PATH": str(root)},
        input=stdin,
        capture_output=True,
        text=True,
    )
    assert result.returncode == status, result.stderr
    return result


@pytest.fixture
def root(tmp_path):
    folder = tmp_path / "a tëam's bank"
    bank(tmp_path, "init", "--shared", folder)
    bank(folder, "import", "-", stdin=EXPORT)
    return folder


def listed(root, *filters):
    return json.loads(bank(root, "list", "--json", *CHIP, *filters).stdout)


def test_an_empty_bank_lists_nothing_and_creates_nothing(tmp_path):
    empty = tmp_path / "empty"
    empty.mkdir()
    assert json.loads(bank(empty, "list", "--json").stdout) == []
    bank(empty, "verify")
    bank(empty, "prune")
    assert not list(empty.iterdir())
    assert "TUNE_BANK_PATH" in bank(tmp_path / "missing", "list", status=2).stderr


def test_list_filters(root):
    assert [(r["key"], r["tuned_us"]) for r in listed(root)] == [(KEY, 7.25)]
    assert KEY in bank(root, "list", *CHIP).stdout
    for flag, hit, miss in [
        ("--op", "matmul", "mat"),
        ("--key", "64x64", "65"),
        ("--author", "second", "first"),
        ("--state", "finished", "interrupted"),
    ]:
        assert len(listed(root, flag, hit)) == 1
        assert listed(root, flag, miss) == []


def test_rivals_are_listed_on_request(root):
    rival = json.loads(EXPORT.splitlines()[2]) | {"id": "rival", "tuned_us": 5}
    bank(root, "import", "-", stdin=json.dumps(rival))
    assert [r["tuned_us"] for r in listed(root)] == [5]
    assert [r["tuned_us"] for r in listed(root, "--all")] == [5, 7.25]


def test_show_has_the_history_until_it_is_pruned(root):
    shown = bank(root, "show", "64x64", *CHIP).stdout
    assert shown.index("mr=6,nr=2") < shown.index("aten::mm") < shown.index("first@host")
    bank(root, "prune", *CHIP)
    left = json.loads(bank(root, "show", KEY, "--json", *CHIP).stdout)
    assert [r["author"] for r in left["records"]] == ["second@host"]
    assert left["verdicts"][0]["won"]
    assert "no key" in bank(root, "show", "conv", *CHIP, status=2).stderr


def test_export_gives_back_what_was_imported(root, tmp_path):
    bank(root, "export", tmp_path / "out.jsonl", *NAMED)
    assert (tmp_path / "out.jsonl").read_text() == EXPORT
    assert bank(root, "export", "-", *NAMED).stdout == EXPORT
    bank(root, "export", root / "chip" / "bank.sqlite", *CHIP, status=2)
    assert len(listed(root)) == 1


@pytest.mark.parametrize("encoding", ["utf-8", "utf-16-le", "utf-16-be"])
def test_an_export_is_read_however_it_was_saved(tmp_path, encoding):
    text = "\ufeff" + EXPORT.replace("\n", "\r\n\r\n")
    (tmp_path / "saved.jsonl").write_bytes(text.encode(encoding))
    bank(tmp_path, "import", tmp_path / "saved.jsonl")
    assert bank(tmp_path, "export", "-", *NAMED).stdout == EXPORT


def test_what_is_no_export_is_refused_at_once(root, tmp_path):
    assert "bank merge" in bank(root, "import", root / "chip" / "bank.sqlite", status=2).stderr
    with (tmp_path / "huge").open("wb") as huge:
        huge.truncate(2**40)
    assert "limit of 1024 MiB" in bank(root, "import", tmp_path / "huge", status=2).stderr


def test_merge_keeps_chips_apart_and_outlives_a_bad_source(root, tmp_path):
    bank(root, "import", "-", stdin=EXPORT.replace('"chip"', '"other"').replace("t2", "t8"))
    into = tmp_path / "into"
    into.mkdir()
    assert "missing" in bank(into, "merge", tmp_path / "missing", root, status=2).stderr
    assert sorted(p.name for p in into.iterdir()) == ["chip", "other"]
    assert bank(into, "export", "-", *NAMED).stdout == EXPORT
    assert "0 added" in bank(into, "merge", root / "chip").stdout


def test_verify_salvages_into_a_new_file(root):
    file = root / "chip" / "bank.sqlite"
    damaged = b"x" * 200 + file.read_bytes()[200:]
    file.write_bytes(damaged)
    assert "damaged" in bank(root, "import", "-", stdin=EXPORT, status=2).stderr
    assert "Salvaged 4 entries" in bank(root, "verify", *CHIP, status=1).stdout
    assert file.read_bytes() == damaged
    (root / "chip" / "salvaged.sqlite").replace(file)
    assert bank(root, "export", "-", *NAMED).stdout == EXPORT
