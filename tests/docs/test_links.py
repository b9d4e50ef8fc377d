import re
from functools import cache
from urllib.parse import unquote, urlsplit

from tests.docs.manual import INLINE, PAGES, ROOT, extract_anchors, extract_code, extract_links, parametrize_pages

SOURCE_PATH = re.compile(r"(?:benchmarks|bin|boards|crews|examples|routing|static|templates|tests)/[\w/-]+\.\w+")


def iterate_link_targets(page):
    for link in map(urlsplit, extract_links(page)):
        if not link.scheme:
            yield (page.parent / unquote(link.path)).resolve() if link.path else page, unquote(link.fragment)


@cache
def read_source():
    paths = [*ROOT.glob("boards/**/*.py"), *ROOT.glob("crews/**/*.py"), ROOT / "compose.yaml"]
    return "".join(path.read_text(encoding="utf-8") for path in paths)


@parametrize_pages
def test_links_lead_to_files_and_headings(page):
    targets = list(iterate_link_targets(page))
    assert [path for path, _ in targets if not path.exists()] == []
    assert [
        f"{path.name}#{heading}" for path, heading in targets if heading and heading not in extract_anchors(path)
    ] == []


@parametrize_pages
def test_files_benchmarks_and_settings_that_are_named_exist(page):
    text = "\n".join(code.text for code in extract_code(page))
    files = [code.text for code in extract_code(page, INLINE) if SOURCE_PATH.fullmatch(code.text)]
    modules = [ROOT / name.replace(".", "/") for name in re.findall(r"python -m (benchmarks[\w.]*)", text)]

    assert [name for name in files if not (ROOT / name).exists()] == []
    assert [path for path in modules if not (path.is_dir() or path.with_suffix(".py").exists())] == []
    assert [name for name in re.findall(r"CREWBOARD_[A-Z_]+", text) if name not in read_source()] == []


def test_readme_links_to_every_page():
    readme, *others = PAGES
    assert set(others) - {path for path, _ in iterate_link_targets(readme)} == set()
