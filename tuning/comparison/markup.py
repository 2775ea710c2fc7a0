"""Rendering a table as Markdown, LaTeX or HTML. Users' text is escaped in each."""

import html
import re

from dgtune.comparison.tables import Table

_LATEX_ESCAPES = str.maketrans(
    {
        **{character: f"\\{character}" for character in "#$%&_{}"},
        "\\": r"\textbackslash{}",
        "~": r"\textasciitilde{}",
        "^": r"\textasciicircum{}",
        "<": r"\textless{}",
        ">": r"\textgreater{}",
        "|": r"\textbar{}",
        # After `\\`, LaTeX would parse these two as its options.
        "[": "{[}",
        "*": "{*}",
        "±": r"$\pm$",
        "†": r"\dag{}",
        "–": "--",
        "α": r"$\alpha$",
        "β": r"$\beta$",
    }
)


def replace_control_characters(text: str) -> str:
    return re.sub(r"[\x00-\x1f\x7f-\x9f]", " ", text)


def escape_markdown(text: str) -> str:
    return re.sub(r"([\\`*_\[\]<>|&~$#])", r"\\\1", replace_control_characters(text))


def escape_latex(text: str) -> str:
    return replace_control_characters(text).translate(_LATEX_ESCAPES)


def format_markdown_table(table: Table) -> str:
    """The header and rows, without the title and caption."""
    alignments = ["---" if index in table.text_columns else "---:" for index in range(len(table.columns))]
    header, *rows = (list(map(escape_markdown, row)) for row in [table.columns, *table.rows, *table.footer])
    return "\n".join(f"| {' | '.join(row)} |" for row in [header, alignments, *rows])


def format_latex_table(table: Table) -> str:
    def format_rows(rows: list[list[str]]) -> str:
        return "\n".join(" & ".join(map(escape_latex, row)) + r" \\" for row in rows)

    alignment = "".join("l" if index in table.text_columns else "r" for index in range(len(table.columns)))
    lines = [
        r"\begin{table}[!ht]",
        r"\centering",
        rf"\caption{{{escape_latex(f'{table.title}. {table.caption}'.strip())}}}",
        rf"\adjustbox{{max width=\linewidth}}{{\begin{{tabular}}{{{alignment}}}",
        r"\toprule",
        "\n\\midrule\n".join(map(format_rows, filter(None, ([table.columns], table.rows, table.footer)))),
        r"\bottomrule",
        r"\end{tabular}}",
        r"\end{table}",
    ]
    return "\n".join(lines)


def format_html_table(table: Table) -> str:
    """A fragment with inline styles, for notebooks."""

    def format_row(row: list[str], tag: str, is_oracle: bool = False) -> str:
        elements = []
        for index, text in enumerate(row):
            style = f"text-align:{'left' if index in table.text_columns else 'right'}"
            if is_oracle or index == table.oracle_column:
                style += ";font-style:italic;opacity:0.6"
            elements.append(f'<{tag} style="{style}">{html.escape(text)}</{tag}>')
        return f"<tr>{''.join(elements)}</tr>"

    rows = (format_row(row, "td", index == table.oracle_row) for index, row in enumerate([*table.rows, *table.footer]))
    caption = f"<p><small>{html.escape(table.caption)}</small></p>" if table.caption else ""
    return (
        f"<h4>{html.escape(table.title)}</h4><table><thead>{format_row(table.columns, 'th')}</thead>"
        f"<tbody>{''.join(rows)}</tbody></table>{caption}"
    )
