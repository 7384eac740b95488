"""The guides' commands work and print what the guides show; the manual's links lead somewhere."""

import re

import pytest

from guides import COMMAND, GUIDES, ROOT, with_fresh_output

#: What does not depend on the processor's rounding.
ANSWER = re.compile(
    r"^[A-Z]{4,}:.*|^  (?:Module|Parameter|Operator|Node|Source|When|Token) .*"
    r"|^\d+ (?:passed|failed)",
    re.MULTILINE,
)


@pytest.mark.parametrize("guide", GUIDES, ids=lambda guide: guide.stem)
def test_a_guide_shows_the_real_output(guide, tmp_path):
    shown, fresh = (
        [(command, ANSWER.findall(output)) for command, output in COMMAND.findall(text)]
        for text in (guide.read_text(), with_fresh_output(guide, tmp_path))
    )
    assert any(answer for _, answer in shown)
    assert fresh == shown


def test_every_link_in_the_manual_has_its_target():
    def anchors(page):
        titles = re.findall(r"^#+ (.*)", page.read_text(), re.MULTILINE)
        return {re.sub(r"[^\w\- ]", "", title.lower()).replace(" ", "-") for title in titles}

    broken = []
    for page in [ROOT / "README.md", *(ROOT / "docs").rglob("*.md")]:
        for path, anchor in re.findall(r"\]\((?!http)([^)#]*)#?([^)]*)\)", page.read_text()):
            target = page.parent / path if path else page
            if not target.exists() or (anchor and anchor not in anchors(target)):
                broken.append(f"{page.name}: {path}#{anchor}")
    assert not broken
