"""`--report r.html`, as a browser shows it."""

import html
import json
import os
import re
import shutil
import subprocess
from pathlib import Path

import pytest
from command_line import NO_RACE, run, subgraphs_in

pytestmark = pytest.mark.usefixtures("in_a_folder_of_its_own")

MARKUP = "</script><!--<script><img src=x onerror=\"document.title='hacked'\">&amp;"

VISITOR = """<script>
const names = () => [...document.querySelectorAll("#subgraphs td button")].map(b => b.textContent);
const seen = {title: document.title, images: document.images.length, orders: []};
for (const _ of "up down".split(" ")) {
  document.querySelector("#subgraphs th button").click();
  seen.orders.push(names());
}
for (const button of document.querySelectorAll("#subgraphs td button")) button.click();
seen.text = document.querySelector("main").innerText;
seen.curves = [...document.querySelectorAll(".details .curve")].map(c => c.getAttribute("d"));
seen.points = [...document.querySelectorAll("circle")].map(c => c.getAttribute("cy"));
document.body.textContent = JSON.stringify(seen);
</script>"""


def visit(page):
    browser = shutil.which("chromium") or shutil.which("chromium-browser")
    if not browser:
        pytest.skip("there is no Chromium")
    Path("visited.html").write_text(page + VISITOR)
    flags = ["--headless", "--no-sandbox", "--disable-gpu", "--user-data-dir=profile"]
    offline = ["--disable-background-networking", "--host-resolver-rules=MAP * ~NOTFOUND"]
    shown = subprocess.run(
        [browser, *flags, *offline, "--dump-dom", Path("visited.html").resolve().as_uri()],
        env=os.environ | {"TMPDIR": "/tmp"},  # The test's TMPDIR is too long for a socket's path.
        capture_output=True,
        text=True,
        timeout=600,
        check=True,
    )
    return json.loads(html.unescape(re.search(r"<body>(.*\})", shown.stdout, re.DOTALL)[1]))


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
    before, after = (sum(r["calls"] * r[time] for r in rows) for time in ("default_us", "tuned_us"))
    gain = re.search(r"([\d.]+).\s+estimated gain", seen["text"])
    assert float(gain[1]) == pytest.approx(before / after, abs=0.006)
    assert all(row["tiling"] in seen["text"] for row in rows)
    assert seen["text"].count("void aoe_run") == len(seen["curves"]) == len(seen["points"]) == 2
    assert "NaN" not in str([seen["curves"], seen["points"]])
