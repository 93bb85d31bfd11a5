"""Opens an HTML report in Chromium, and returns what it shows."""

import html
import json
import os
import re
import shutil
import subprocess
from pathlib import Path

import pytest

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
