"""Plain text and numbers as LaTeX, and how wide they are when they are set."""

import re

_GREEK = (
    "alpha beta gamma delta varepsilon zeta eta theta iota kappa lambda mu nu xi o pi rho varsigma "
    "sigma tau upsilon varphi chi psi omega"
)
# The characters that pdflatex knows only in formulas.
IN_FORMULAS = (
    {chr(ord("α") + i): f"\\{name}" for i, name in enumerate(_GREEK.split()) if name != "o"}
    | {"Γ": r"\Gamma", "Δ": r"\Delta", "Θ": r"\Theta", "Λ": r"\Lambda", "Ξ": r"\Xi", "Π": r"\Pi"}
    | {"Σ": r"\Sigma", "Φ": r"\Phi", "Ψ": r"\Psi", "Ω": r"\Omega", "ϵ": r"\epsilon", "ϕ": r"\phi"}
    | {"−": "-", "±": r"\pm", "×": r"\times", "·": r"\cdot", "≤": r"\leq", "≥": r"\geq"}
    | {"≈": r"\approx", "∞": r"\infty", "∇": r"\nabla", "ℓ": r"\ell", "‖": r"\|"}
    | {"↑": r"\uparrow", "↓": r"\downarrow", "→": r"\rightarrow"}
    | {low: f"_{digit}" for low, digit in zip("₀₁₂₃₄₅₆₇₈₉", "0123456789", strict=True)}
    | {high: f"^{digit}" for high, digit in zip("⁰¹²³⁴⁵⁶⁷⁸⁹⁻", "0123456789-", strict=True)}
)
AS_TEXT = str.maketrans(
    {character: f"\\{character}" for character in "&%$#_{}"}
    | {"\\": r"\textbackslash{}", "~": r"\textasciitilde{}", "^": r"\textasciicircum{}"}
    | {"<": r"\textless{}", ">": r"\textgreater{}", "|": r"\textbar{}", "\n": " ", "\r": " "}
    # After the \\ that ends a row, these two would be its options.
    | {"[": "{[}", "*": "{*}"}
    | {"–": "--", "…": r"\ldots{}"}
    | {character: f"${formula}$" for character, formula in IN_FORMULAS.items()}
)
# Upper bounds on the widths of characters in Computer Modern, in ems. Others get `WIDEST_EM`.
WIDEST_EM = 1.06
EMS = {" .,:;'!()[]ijlft": 0.4, "0123456789abcdeghknopqrsuvxyz_-/–*": 0.58, "ABCEFIJLPSTZ": 0.78}
# The same for the characters of a number in a formula, whose mean may be bold.
NUMBER_EMS = {"0123456789": 0.575, ".": 0.32, " ": 0.24, "±-": 0.83, "e": 3}


def text(plain: str) -> str:
    """Escape a text for LaTeX."""
    return plain.translate(AS_TEXT)


def number(estimate: str, bold: bool) -> str:
    """Return a text such as "1.2e-05 ± 3e-06" as a formula, with its mean in bold if asked."""
    if not re.search(r"\d", estimate):
        return text(estimate)
    powers = re.sub(r"e([+-]\d+)", lambda power: rf"\cdot10^{{{int(power[1])}}}", estimate)
    mean, *interval = powers.split(" ± ")
    return "$" + r" \pm ".join([rf"\mathbf{{{mean}}}" if bold else mean, *interval]) + "$"


def ems(plain: str, widths: dict[str, float] = EMS) -> float:
    """Return an upper bound on the width of a text, in ems."""
    return sum(next((em for group, em in widths.items() if c in group), WIDEST_EM) for c in plain)
