"""`aoe bank ...`, as a user types it."""

import json

import pytest
from command_line import ROOT, run

EXPORT = (ROOT / "tests/bank/version_1/chip.jsonl").read_text()
KEY = "matmul.f32/64x64x64/t2"
CHIP = ("--soc_version", "chip")
NAMED = ("--with_authors", *CHIP)


def run_bank(root, *arguments, **keywords):
    return run("bank", *arguments, TUNE_BANK_PATH=str(root), **keywords)


@pytest.fixture
def root(tmp_path):
    folder = tmp_path / "a tëam's bank"
    run_bank(tmp_path, "init", "--shared", folder)
    run_bank(folder, "import", "-", stdin=EXPORT)
    return folder


def listed(root, *filters):
    return json.loads(run_bank(root, "list", "--json", *CHIP, *filters).stdout)


def test_an_empty_bank_lists_nothing_and_creates_nothing(tmp_path):
    empty = tmp_path / "empty"
    empty.mkdir()
    assert json.loads(run_bank(empty, "list", "--json").stdout) == []
    run_bank(empty, "verify")
    run_bank(empty, "prune")
    assert not list(empty.iterdir())
    assert "TUNE_BANK_PATH" in run_bank(tmp_path / "missing", "list", status=2).stderr


def test_list_filters(root):
    assert [(r["key"], r["tuned_us"]) for r in listed(root)] == [(KEY, 7.25)]
    assert KEY in run_bank(root, "list", *CHIP).stdout
    for flag, hit, miss in [
        ("--op", "matmul", "mat"),
        ("--key", "64x64", "65"),
        ("--author", "second", "first"),
        ("--state", "finished", "interrupted"),
    ]:
        assert len(listed(root, flag, hit)) == 1
        assert listed(root, flag, miss) == []


def test_slower_records_are_listed_with_all(root):
    rival = json.loads(EXPORT.splitlines()[2]) | {"id": "rival", "tuned_us": 5}
    run_bank(root, "import", "-", stdin=json.dumps(rival))
    assert [r["tuned_us"] for r in listed(root)] == [5]
    assert [r["tuned_us"] for r in listed(root, "--all")] == [5, 7.25]


def test_show_has_the_history_until_it_is_pruned(root):
    shown = run_bank(root, "show", "64x64", *CHIP).stdout
    assert shown.index("mr=6,nr=2") < shown.index("aten::mm") < shown.index("first@host")
    run_bank(root, "prune", *CHIP)
    left = json.loads(run_bank(root, "show", KEY, "--json", *CHIP).stdout)
    assert [r["author"] for r in left["records"]] == ["second@host"]
    assert left["verdicts"][0]["won"]
    assert "no key" in run_bank(root, "show", "conv", *CHIP, status=2).stderr


def test_export_gives_back_what_was_imported(root, tmp_path):
    run_bank(root, "export", tmp_path / "out.jsonl", *NAMED)
    assert (tmp_path / "out.jsonl").read_text() == EXPORT
    assert run_bank(root, "export", "-", *NAMED).stdout == EXPORT
    run_bank(root, "export", root / "chip" / "bank.sqlite", *CHIP, status=2)
    assert len(listed(root)) == 1


@pytest.mark.parametrize("encoding", ["utf-8", "utf-16-le", "utf-16-be"])
def test_an_export_is_read_however_it_was_saved(tmp_path, encoding):
    text = "\ufeff" + EXPORT.replace("\n", "\r\n\r\n")
    (tmp_path / "saved.jsonl").write_bytes(text.encode(encoding))
    run_bank(tmp_path, "import", tmp_path / "saved.jsonl")
    assert run_bank(tmp_path, "export", "-", *NAMED).stdout == EXPORT


def test_import_refuses_a_database_and_a_huge_file(root, tmp_path):
    assert "bank merge" in run_bank(root, "import", root / "chip" / "bank.sqlite", status=2).stderr
    with (tmp_path / "huge").open("wb") as huge:
        huge.truncate(2**40)
    assert "limit of 1024 MiB" in run_bank(root, "import", tmp_path / "huge", status=2).stderr


def test_merge_keeps_chips_apart_and_continues_after_a_bad_source(root, tmp_path):
    run_bank(root, "import", "-", stdin=EXPORT.replace('"chip"', '"other"').replace("t2", "t8"))
    into = tmp_path / "into"
    into.mkdir()
    assert "missing" in run_bank(into, "merge", tmp_path / "missing", root, status=2).stderr
    assert sorted(p.name for p in into.iterdir()) == ["chip", "other"]
    assert run_bank(into, "export", "-", *NAMED).stdout == EXPORT
    assert "0 added" in run_bank(into, "merge", root / "chip").stdout


def test_verify_salvages_into_a_new_file(root):
    file = root / "chip" / "bank.sqlite"
    damaged = b"x" * 200 + file.read_bytes()[200:]
    file.write_bytes(damaged)
    assert "damaged" in run_bank(root, "import", "-", stdin=EXPORT, status=2).stderr
    assert "Salvaged 4 entries" in run_bank(root, "verify", *CHIP, status=1).stdout
    assert file.read_bytes() == damaged
    (root / "chip" / "salvaged.sqlite").replace(file)
    assert run_bank(root, "export", "-", *NAMED).stdout == EXPORT
