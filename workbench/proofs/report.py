"""The outcomes of claims as one HTML page, which needs no script and no network."""

import html
import re
from base64 import b64encode
from collections.abc import Iterator, Mapping, Sequence
from importlib.metadata import version
from importlib.resources import files
from itertools import groupby
from pathlib import Path
from xml.etree.ElementTree import Element, tostring

import jinja2
from latex2mathml.converter import convert_to_element
from markupsafe import Markup, escape

from workbench.proofs.claim_runner import Paper, Section, count_outcomes
from workbench.proofs.verdict import ProofLine

MAX_LATEX_CHARACTERS = 4000  # characters of LaTeX, beyond which a line of a proof is shown as text
MIN_SEGMENT_LENGTH = 5  # MathML elements before a formula may wrap

# As in Pandoc, so that "$5 or $6" is text.
_FORMULA_PATTERN = re.compile(r"(?<![\\$])\$(?=\S)([^$]+)(?<=\S)\$(?!\d)")
# Layout attributes only: \href, \style and \class would let a statement modify the page.
_ALLOWED_ATTRIBUTES = {
    *("accent", "columnalign", "displaystyle", "fence", "form", "linethickness", "lspace"),
    *("mathvariant", "maxsize", "minsize", "movablelimits", "rspace", "stretchy", "width"),
}


def render_report(sections: Sequence[Section], papers: Mapping[Path, Paper]) -> str:
    """The HTML report on `sections`, grouped by directory, which is the key of `papers`."""
    environment = jinja2.Environment(
        autoescape=True, undefined=jinja2.StrictUndefined, trim_blocks=True, lstrip_blocks=True
    )
    environment.filters |= {
        "render_prose": render_prose,
        "render_proof_line": render_proof_line,
        "count_outcomes": count_outcomes,
        "encode_base64": lambda data: b64encode(data).decode(),
    }
    sections_by_directory: dict[Path, list[Section]] = {}
    for section in sections:
        sections_by_directory.setdefault(section.path.parent, []).append(section)
    template = environment.from_string(
        files("workbench.proofs").joinpath("report.html.jinja").read_text("utf-8")
    )
    return template.render(
        papers=[(papers[directory], parts) for directory, parts in sections_by_directory.items()],
        outcomes=[outcome for section in sections for outcome in section.outcomes],
        version=version("spline-workbench"),
    )


def render_prose(text: str) -> Markup:
    """Text, with the LaTeX between dollar signs as MathML."""
    pieces = _FORMULA_PATTERN.split(text)
    # A prime is set as a character: as a superscript it is too small to read in most fonts.
    return Markup("").join(
        _render_mathml(piece.replace("'", "′"), f"${piece}$")
        if index % 2
        else piece.replace(r"\$", "$")
        for index, piece in enumerate(pieces)
    )


def render_proof_line(text: str) -> Markup:
    """A line of a proof. Only a `ProofLine` contains formulas."""
    if isinstance(text, ProofLine) and len(text.latex) <= MAX_LATEX_CHARACTERS:
        return _render_mathml(text.latex, text)
    return escape(text)


def _render_mathml(latex: str, fallback_text: str) -> Markup:
    """`latex` as MathML segments, split at text and operators so that lines can wrap."""
    try:
        root = convert_to_element(latex)
    except Exception:  # the converter's errors share no base class
        return escape(fallback_text)
    for element in root.iter():
        element.text = html.unescape(element.text or "")  # it writes characters as entities
        element.attrib = {k: v for k, v in element.attrib.items() if k in _ALLOWED_ATTRIBUTES}
        if element.tag == "mo" and element.text in set("()[]|‖") and "fence" not in element.attrib:
            element.set("stretchy", "false")
    return Markup("").join(_split_segments(root[0]))


def _split_segments(row: Element) -> Iterator[str]:
    for is_text, group in groupby(row, lambda element: element.tag == "mtext"):
        if is_text:
            yield "".join(element.text or "" for element in group).replace("\xa0", " ")
            continue
        segments = [Element("math")]
        for element in group:
            if element.text in ("=", "+", "−") and len(segments[-1]) >= MIN_SEGMENT_LENGTH:
                element.set("form", "infix")
                segments.append(Element("math"))
            segments[-1].append(element)
        yield from (Markup(tostring(segment, "unicode", method="html")) for segment in segments)
