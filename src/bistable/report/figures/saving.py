"""Turning a figure into a PNG and a PDF."""

import io
import warnings
from collections.abc import Callable
from contextlib import suppress
from string import ascii_lowercase

from matplotlib import font_manager
from matplotlib.figure import Figure
from matplotlib.text import Text

from bistable.core.errors import escape_control_characters
from bistable.report.figures.scales import plain_numbers

# The least width of a PNG.
PIXELS = 1600


def files(
    name: str, figure: Figure, is_named: bool, warn: Callable[[str], None], title: str | None = None
) -> dict[str, bytes]:
    """Return the contents of NAME.png and NAME.pdf, by the names of the files.

    A figure that the package or a plugin names gets letters on its panels, and its PDF has no
    title, since a paper has its own caption. A user's figure stays as it is. A `title` replaces
    the figure's own, and stands in the PDF too.
    """
    png, pdf = io.BytesIO(), io.BytesIO()
    if title is not None:
        heading = figure.suptitle(escape_control_characters(title), wrap=True)
        heading.set(visible=bool(title), in_layout=bool(title))
    for ax in figure.axes:
        plain_numbers(ax)
    if is_named:
        _letter_panels(figure)
    if not _find_fonts(figure):
        warn(
            "No installed font has all the characters of a name, so figures show some as boxes. "
            "Install one, such as Noto Sans CJK, and run bistable-report on the folder."
        )
    with warnings.catch_warnings():
        warnings.filterwarnings("ignore", "Glyph .* missing|Matplotlib currently does not support")
        figure.savefig(png, format="png", dpi=max(130, round(PIXELS / figure.get_figwidth())))
        if is_named and title is None:
            for text in figure.texts:
                text.set(visible=False, in_layout=False)
        figure.savefig(pdf, format="pdf", metadata={"CreationDate": None})
    return {f"{name}.png": png.getvalue(), f"{name}.pdf": pdf.getvalue()}


def _letter_panels(figure: Figure) -> None:
    """Put (a), (b) and so on in front of the panels' titles, if there are several panels."""
    axes = [ax for ax in figure.axes if ax.get_label() != "<colorbar>"]
    if len(axes) < 2:
        return
    for letter, ax in zip(ascii_lowercase, axes, strict=False):
        size = ax.xaxis.label.get_fontsize()
        ax.set_title(f"({letter}) {ax.get_title()}", loc="left", fontsize=size)
        ax.set_title("")


def _find_fonts(figure: Figure) -> bool:
    """Add installed fonts for characters that the usual one lacks. Return whether all were found.

    It asks the system, since Matplotlib's list of fonts is as old as its first use.
    """
    texts = figure.findobj(Text)
    usual = font_manager.get_font(font_manager.findfont(font_manager.FontProperties()))
    missing = {ord(c) for text in texts for c in text.get_text() if c != "\n"}
    missing -= usual.get_charmap().keys()
    installed = font_manager.findSystemFonts() if missing else []
    for path in sorted(
        installed, key=lambda path: ("Sans" not in path, "Regular" not in path, path)
    ):
        with suppress(OSError, RuntimeError):  # one that cannot be scaled, or is damaged
            if missing and missing & (font := font_manager.get_font(path)).get_charmap().keys():
                font_manager.fontManager.addfont(path)
                missing -= font.get_charmap().keys()
                for text in texts:
                    text.set_fontfamily([*text.get_fontfamily(), font.family_name])
    return not missing
