"""The pages are written for GitHub. This adapts their Markdown where MkDocs reads it differently."""

import re
from typing import Any


def on_page_markdown(markdown: str, **kwargs: Any) -> str:
    # In a table, GitHub needs a backslash before a bar even within code, where MkDocs would print the backslash.
    def without_backslashes(row: re.Match) -> str:
        return re.sub("`[^`]*`", lambda code: code[0].replace(r"\|", "|"), row[0])

    markdown = re.sub(r"^\|.*", without_backslashes, markdown, flags=re.MULTILINE)
    # The directives of mkdocstrings mean nothing to GitHub, so they are kept in comments.
    return re.sub(r"^<!--\n(:::.*?)^-->", r"\1", markdown, flags=re.MULTILINE | re.DOTALL)
