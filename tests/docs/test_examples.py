"""The manual's examples run, and its links lead somewhere."""

import re
from pathlib import Path

import pytest

ROOT = Path(__file__).parents[2]
PAGES = sorted([*ROOT.glob("README*.md"), *ROOT.glob("docs/*.md")])


def text_of(page):
    return page.read_text(encoding="utf-8")


def examples(page):
    blocks = re.findall(r"(?ms)^(<!-- not run -->\n)?```python\n(.*?)^```", text_of(page))
    return [code for not_run, code in blocks if not not_run]


def with_its_paddle(page):
    major = 1 if text_of(page).startswith("<!-- paddle 1 -->") else 3
    return pytest.param(page, id=page.name, marks=pytest.mark.paddle(major))


@pytest.mark.parametrize(
    "page", [with_its_paddle(page) for page in PAGES if examples(page) and "zh-CN" not in page.name]
)
def test_examples_run_from_top_to_bottom(page, python):
    assert "featscope stopped recording" not in python("\n".join(examples(page))).stderr


def test_both_readmes_have_the_same_examples():
    english, chinese = (examples(ROOT / name) for name in ("README.md", "README.zh-CN.md"))
    assert english
    assert english == chinese


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_links_lead_to_files(page):
    prose = re.sub(r"(?ms)^```.*?^```|`[^`\n]*`", "", text_of(page))
    targets = re.findall(r"\]\((?!https?:|#)([^)#]+)", prose)
    assert [target for target in targets if not (page.parent / target).exists()] == []


@pytest.mark.parametrize("readme", ["README.md", "README.zh-CN.md"])
def test_the_readme_lists_every_page(readme):
    listed = set(re.findall(r"\]\(docs/([\w-]+\.md)", text_of(ROOT / readme)))
    assert listed == {page.name for page in ROOT.glob("docs/*.md")}


def test_the_support_table_is_backed_by_tests():
    page = ROOT / "docs/support.md"
    tests = re.findall(r'(?m)^\[([\w-]+)\]: (\S+) "(\w+)"$', text_of(page))
    assert {label for label, _, _ in tests} == set(re.findall(r"\]\[([\w-]+)\]", text_of(page)))
    assert "| yes" not in text_of(page)
    assert [
        name for _, file, name in tests if f"def {name}(" not in text_of(page.parent / file)
    ] == []
