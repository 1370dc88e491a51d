"""A declared model as text and as HTML: its equations, its data and its priors."""

import html

from zoo.graph.declaration import Declaration
from zoo.printing import make_printable


def format_text(model_name: str, declaration: Declaration) -> str:
    sections = _build_sections(model_name, declaration)
    sections["Priors"] = repr(declaration.priors).splitlines()
    paragraphs = ["\n  ".join([title, *lines]) for title, lines in sections.items()]
    return make_printable("\n\n".join(paragraphs))


def format_html(model_name: str, declaration: Declaration) -> str:
    text = ""
    for title, lines in _build_sections(model_name, declaration).items():
        body = html.escape("\n".join(lines))
        text += f"<b>{html.escape(title)}</b><pre style='white-space: pre-wrap'>{body}</pre>"
    priors = declaration.priors._repr_html_()
    return f"<div class='tex2jax_ignore'>{text}<b>Priors</b>{priors}</div>"


def _build_sections(model_name: str, declaration: Declaration) -> dict[str, list[str]]:
    return {f"{model_name} model": declaration.equations, **declaration.design.format_summary()}
