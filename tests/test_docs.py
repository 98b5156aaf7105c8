import re

from tests.helpers import QUESTIONS, ROOT, python


def test_the_gallery_command_shows_every_question_as_the_docs_do(tmp_path):
    python(ROOT / "scripts/gallery.py", tmp_path, cwd=tmp_path)
    made, kept = ((folder / "gallery.md").read_text() for folder in (tmp_path, ROOT / "docs"))
    assert re.findall(r"## (\w+): `(\w+)`", made) == QUESTIONS
    # Another FreeType can draw a page differently, and so pass another crop of it.
    assert [part for part in made.split("## ") if not part.startswith("jigsaw")] == [
        part for part in kept.split("## ") if not part.startswith("jigsaw")
    ]


def test_links_lead_somewhere():
    pages = [ROOT / "README.md", *(ROOT / "docs").glob("*.md")]
    links = [
        (page, it) for page in pages for it in re.findall(r"\]\(([^)#:]+)[#)]", page.read_text())
    ]
    assert len(links) > 20
    assert [(page.name, link) for page, link in links if not (page.parent / link).exists()] == []
