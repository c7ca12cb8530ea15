"""The manual's examples run, and its generated pages are current."""

import re
import subprocess
import sys
from pathlib import Path

import pytest

ROOT = Path(__file__).parents[2]
PAGES = {
    path.name: re.findall(r"```python\n(.*?)```", path.read_text(), re.DOTALL)
    for path in [ROOT / "README.md", *sorted(ROOT.glob("docs/*.md"))]
}


@pytest.mark.parametrize("name", [name for name, examples in PAGES.items() if examples])
def test_examples(name, python):
    python("\n".join(PAGES[name]))


def test_generated_pages_are_current():
    subprocess.run([sys.executable, ROOT / "scripts" / "reference.py", "--check"], check=True)


def test_the_demo_learns(python):
    output = python("from actc.tools.cli import main; raise SystemExit(main(['demo']))").stdout
    losses = [float(loss) for loss in re.findall(r"loss ([\d.]+)", output)]
    assert losses[-1] < losses[0] / 10 and float(re.search(r"at most ([\d.]+) ULP", output)[1]) <= 4


def test_the_accuracy_command(python, tmp_path):
    (tmp_path / "mine.py").write_text("import math\ndef swish(x): return x / (1 + math.exp(-x))")
    output = python(
        "from actc.tools.cli import main; raise SystemExit(main('accuracy mine.py:swish --stride 99991 --plot p.png'.split()))"
    ).stdout
    assert (
        "swish_derivative: at most" in output
        and "the same function in float64" in output
        and (tmp_path / "p.png").exists()
    )


def test_every_link_in_the_manual_leads_somewhere():
    for page in [ROOT / "README.md", *ROOT.glob("docs/*.md")]:
        prose = re.sub(r"```.*?```|`[^`\n]*`", "code", page.read_text(), flags=re.DOTALL)
        for file, heading in re.findall(r"\]\((?!https:)([^)#]*)#?([^)]*)\)", prose):
            target = page.parent / file if file else page
            assert target.exists(), (page.name, file)
            if heading:
                titles = re.findall(r"^#+ (.*)", target.read_text(), re.MULTILINE)
                anchors = [re.sub(r"[^\w -]", "", title.lower()).replace(" ", "-") for title in titles]
                assert heading in anchors, (page.name, file, heading)
