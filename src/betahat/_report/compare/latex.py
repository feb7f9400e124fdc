"""A table of fits in LaTeX. It needs booktabs alone, and pdflatex compiles it whatever the text."""

from __future__ import annotations

import re
from string import Template
from unicodedata import normalize

from betahat._report.compare.cells import Cells
from betahat._report.markup import latex_number

# pdflatex has these signs only as mathematics, or in a font that may be a bitmap.
_SIGNS = "αβγδεζηθικλμνξπρσςτυφχψωΓΔΘΛΞΠΣΦΨΩ−≤≥≠≈∞∑√∈′×²³"
_COMMANDS = r"""\alpha \beta \gamma \delta \varepsilon \zeta \eta \theta \iota \kappa \lambda \mu
\nu \xi \pi \rho \sigma \varsigma \tau \upsilon \phi \chi \psi \omega \Gamma \Delta \Theta \Lambda
\Xi \Pi \Sigma \Phi \Psi \Omega - \leq \geq \neq \approx \infty \Sigma \surd \in ' \times ^2 ^3"""
_ESCAPES = str.maketrans(
    {sign: "\\" + sign for sign in "&%$#_{}"}
    | {"\\": r"\textbackslash{}", "~": r"\textasciitilde{}", "^": r"\textasciicircum{}"}
    | {"<": r"\textless{}", ">": r"\textgreater{}", "|": r"\textbar{}", "`": r"\textasciigrave{}"}
    # At the start of a row, `[` and `*` would be read as options of the line break before.
    | {"[": "{[}", "]": "{]}", "*": "{*}", '"': "''"}
    | {sign: f"${command}$" for sign, command in zip(_SIGNS, _COMMANDS.split(), strict=True)}
)
# All but ASCII, most of Latin-1, dashes and curly quotes, which every document can print.
_RARE = re.compile("[^ -ª¬-º¼-ÏÑ-Ýß-ïñ-ýÿ–—‘’“”€]")
_ONLY_IN_T1 = "«»ÐÞðþĄąĐđĘęĮįŊŋŲųǪǫ˛‚„‹›"  # the default font encoding, OT1, lacks these

# \betahatchar{character}{for pdflatex}{stand-in}. XeLaTeX and LuaLaTeX take any character, and
# pdflatex those that the document has declared, as it does for Cyrillic with babel.
_CHARACTER = r"""\providecommand\betahatchar[3]{\ifdefined\Umathchar#1\else
  \ifcsname u8:\detokenize{#1}\endcsname#2\else#3\fi\fi}%
"""
_BODY = Template(r"""\begingroup\centering\small
\sbox0{\begin{tabular}{l@{\qquad}*{$fits}{c@{\qquad}}}
\toprule
$rows
\bottomrule
\end{tabular}}%
\ifdefined\resizebox % with graphicx, shrink to fit the page
  \ifdim\wd0>\linewidth \sbox0{\resizebox{\linewidth}{!}{\usebox0}}\fi
  \ifdim\dimexpr\ht0+\dp0>.85\textheight \sbox0{\resizebox*{!}{.85\textheight}{\usebox0}}\fi
\fi
\parbox{\wd0}{\usebox0\par\smallskip\footnotesize\raggedright
$notes}\par
\endgroup""")
_FLOAT = Template(r"""\begin{table}[htbp]
\caption{$caption}\smallskip
$body
\end{table}""")
# Inside a document LaTeX gives \document and \usepackage one meaning, an error. The class is named
# through \csname so that arXiv and Overleaf do not take this file for a paper's main one.
_DOCUMENT = Template(r"""% Compile this file, or \input it in a paper with booktabs and graphicx.
\ifx\document\usepackage \def\betahatend{}\else \def\betahatend{\end{document}}
  \csname documentclass\endcsname{article}\usepackage{booktabs,graphicx}\begin{document}\fi

$body
\betahatend""")


def _rare(match: re.Match[str]) -> str:
    sign = match[0]
    own = rf"\UseTextSymbol{{T1}}{{{sign}}}" if sign in _ONLY_IN_T1 else sign
    unaccented = re.sub("[^A-Za-z0-9]", "", normalize("NFKD", sign)) if sign.isalnum() else ""
    return rf"\betahatchar{{{sign}}}{{{own}}}{{{unaccented or f'[U+{ord(sign):04X}]'}}}"


def _text(value: str) -> str:
    escaped = normalize("NFC", value).translate(_ESCAPES)
    return _RARE.sub(_rare, re.sub("-(?=-)", "-{}", escaped))


def _cell(cell: str) -> str:
    """A figure is set as mathematics. Its sign and stars hang outside it, so that points align."""
    if not (found := re.fullmatch(r"(-?)(\(?[0-9][0-9.,]*(?:e[-+][0-9]+)?\)?)(\**)", cell)):
        return _text(cell)
    minus, figure, stars = found.groups()
    digits = latex_number(figure).replace(",", "{,}")
    before = r"\llap{$-$}" if minus else ""
    after = rf"\rlap{{$^{{{stars}}}$}}" if stars else ""
    return f"{before}${digits}${after}"


def fragment(table: Cells) -> str:
    (label, _, _), *responses = table._merged()[0]
    head, rules = _text(label), ""
    for name, first, last in responses:
        head += rf" & \multicolumn{{{last - first + 1}}}{{c@{{\qquad}}}}{{{_text(name)}}}"
        rules += rf"\cmidrule(r{{1em}}){{{first + 1}-{last + 1}}}"
    lines = [rf"{head} \\ {rules}", " & ".join(map(_text, table.heading[0])) + r" \\"]
    for part, gap in (table.coefficients, "[3pt]"), (table.statistics, ""):
        if part:
            lines.append(r"\midrule")
        for i, (label, *cells) in enumerate(part):
            end = rf" \\{gap}" if i % 2 else r" \\"  # The gap follows each standard error.
            lines.append(" & ".join([_text(label), *map(_cell, cells)]) + end)
    notes = "\\par\n".join(map(_text, table.notes))
    body = _BODY.substitute(fits=last, rows="\n".join(lines), notes=notes)
    if table.caption:
        body = _FLOAT.substitute(caption=_text(table.caption), body=body)
    return _CHARACTER + body if r"\betahatchar" in body else body


def document(table: Cells) -> str:
    return _DOCUMENT.substitute(body=fragment(table))
