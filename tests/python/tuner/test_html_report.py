"""`--report r.html`, as a browser shows it."""

import json
import re
from pathlib import Path

import pytest
from browser import visit
from command_line import NO_RACE, run, subgraphs_in
from conversion import save_model

pytestmark = pytest.mark.usefixtures("in_a_folder_of_its_own")

MARKUP = "</script><!--<script><img src=x onerror=\"document.title='hacked'\">&amp;"


def test_the_page_shows_the_run_and_keeps_markup_as_text(dump):
    for file in dump.glob("*sort*"):
        file.write_text(file.read_text().replace('"aten.sort.default"', json.dumps(MARKUP)))
    folder = dump.rename("<img src=x>")
    run("--dump_path", folder, "--max_trials=3", "--report=r.html", "--report=r.json", *NO_RACE)
    page = Path("r.html").read_text()
    assert not re.search(r"<link|<\w+ [^>]*\b(src|href)=|url\(|@import", page)
    seen = visit(page)

    assert (seen["title"], seen["images"]) == ("AOE: <img src=x>", 0)
    assert MARKUP in seen["text"]
    rows = subgraphs_in("r.json")
    names = sorted(row["description"] for row in rows)
    assert seen["orders"] == [names, names[::-1]]
    assert "The step was not timed, as" in seen["text"]
    assert not re.search(r"\bgain\b", seen["text"])
    assert all(row["tiling"] in seen["text"] for row in rows)
    assert seen["text"].count("void aoe_run") == len(seen["curves"]) == len(seen["points"]) == 2
    assert "NaN" not in str([seen["curves"], seen["points"]])


def test_the_page_shows_the_gain_of_the_whole_model():
    run("--model", save_model("m.onnx", 1), "--max_trials=1", "--report=r.html", "--report=r.json")
    step = json.loads(Path("r.json").read_text())["step"]
    text = visit(Path("r.html").read_text())["text"]
    if step["busy"]:
        assert "shows no gain or loss" in text
    else:
        gain = re.search(r"([\d.]+).\s+gain", text)
        assert float(gain[1]) == pytest.approx(step["gain"], abs=0.006)
