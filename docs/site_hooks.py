"""MkDocs hooks that add the README, changelog and examples to the site, and render formulas."""

import html
import re
from pathlib import Path

from latex2mathml.converter import convert
from mkdocs.structure.files import File

ROOT = Path(__file__).parents[1]


def on_files(files, config):
    pages = {"index.md": "README.md", "changelog.md": "CHANGELOG.md"}
    contents = {page: (ROOT / name).read_text(encoding="utf-8") for page, name in pages.items()}
    contents = {
        page: text.replace("](docs/", "](").replace("](examples/", "](../examples/")
        for page, text in contents.items()
    }
    for script in ROOT.glob("examples/*.py"):
        code = script.read_text(encoding="utf-8")
        contents[f"examples/{script.stem}.md"] = f"# {script.name}\n\n```python\n{code}```\n"
    for page, text in contents.items():
        files.append(File.generated(config, page, content=text))
    return files


def on_page_markdown(markdown, **_):
    markdown = re.sub(r"\]\((\.\./)?CHANGELOG\.md", "](changelog.md", markdown)
    return re.sub(r"\]\(\.\./(examples/\w+)\.py\)", r"](\1.md)", markdown)


def on_page_content(page_html, **_):
    """Convert the formulas in `page_html` to MathML, which browsers render without JavaScript."""

    def convert_formula(match):
        return convert(html.unescape(match[2]), display="block" if match[1] == "div" else "inline")

    pattern = r'<(span|div) class="arithmatex">\\[(\[](.*?)\\[)\]]</\1>'
    return re.sub(pattern, convert_formula, page_html, flags=re.DOTALL)
