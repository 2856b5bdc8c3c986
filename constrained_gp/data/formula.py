"""Parses a formula. Formulaic splits it into terms and `ast` reads each; nothing is evaluated."""

import ast
import re
from collections.abc import Collection
from typing import Any, NamedTuple

from constrained_gp.data import checks
from constrained_gp.data.encoding import TRANSFORMS, Variable

_MAX_LENGTH = 20_000
_OPTIONS = ("by", "pool", "prior", "num_knots", "domain")
_PRODUCT = r"(?<=\))\s*\*(?=\s*\w+\()"
_NO_PRODUCTS = (
    "Formulas take no arithmetic, and no interactions but a surface in two inputs, as in increasing(a) * "
    "decreasing(b). Add the product as a column, or use increasing(x, by=group). Put a name with such "
    "characters in backticks."
)


class ShapedTerm(NamedTuple):
    variable: Variable
    shape: tuple[str, ...]
    options: dict[str, Any]
    is_paired: bool = False  # whether it and the term before it are the inputs of a surface


class Formula(NamedTuple):
    response: Variable
    shaped: list[ShapedTerm]
    plain: list[Variable]  # linear or categorical, as their data decide
    categorical: list[str]
    random: list[str]


def parse(text: str, columns: Collection[str], shapes: Collection[str]) -> Formula:
    """Return the parts of a formula over these columns, in which `shapes` are the names of shaped terms."""
    import formulaic  # slow to import

    if not isinstance(text, str) or len(text) > _MAX_LENGTH or text.count("~") < 1:
        raise ValueError(f"formula must be text like 'y ~ increasing(x)', up to {_MAX_LENGTH:,} characters.")
    reader = _Reader(columns, shapes)
    source = reader.disguise(text)
    # Expanding these operators can take exponential time, unless one call follows.
    if re.search(r"[*:^/]|%in%", re.sub(_PRODUCT, "", source)):
        raise ValueError(_NO_PRODUCTS)
    try:
        sides = formulaic.Formula(re.sub(_PRODUCT, ":", source), _ordering="none")
        left, right = (
            [[ast.parse(own.expr, mode="eval").body for own in term.factors] for term in side]
            for side in (sides.lhs, sides.rhs)
        )
    except (formulaic.errors.FormulaicError, SyntaxError, AttributeError, RecursionError) as error:
        raise ValueError(
            f"Cannot read the formula {text!r}. Write it like 'y ~ increasing(x) + z + (1 | group)', "
            "with backticks around unusual names."
        ) from error
    terms = [nodes for nodes in right if not (isinstance(nodes[0], ast.Constant) and nodes[0].value == 1)]
    if list(map(len, left)) != [1] or len(terms) == len(right):
        raise ValueError(f"The formula {text!r} must have one response, and keep its intercept.")
    formula = Formula(reader.variable(left[0][0]), [], [], [], [])
    for nodes in terms:
        if nodes[1:] and (nodes[2:] or any(_function(node) not in shapes for node in nodes)):
            raise ValueError(_NO_PRODUCTS)
        for node in nodes:
            reader.add(formula, node)
        if nodes[1:]:
            formula.shaped[-1] = formula.shaped[-1]._replace(is_paired=True)
    return formula


class _Reader:
    """Stands plain names in for the columns', so that no parser can change or misread them."""

    def __init__(self, columns: Collection[str], shapes: Collection[str]) -> None:
        self._columns, self._shapes = columns, shapes
        self._names: dict[str, str] = {}

    def disguise(self, text: str) -> str:
        words = (name for name in self._columns if re.fullmatch(r"[^\W\d][\w. ]*(?<! )", name))
        bare = "|".join(map(re.escape, sorted(words, key=len, reverse=True))) or "(?!)"
        pattern = rf"""`([^`]*)`|Q\((["'])(.*?)\2\)|(["']).*?\4|(?<![\w.])({bare})(?![\w.]|\s*[(=])"""

        def replace(match: re.Match) -> str:
            if match[4]:
                return match[0]
            name = next(group for group in match.group(1, 3, 5) if group is not None)
            return self._names.setdefault(name, f"_column_{len(self._names)}_")

        return re.sub(r"\(\s*1\s*\|([^()|]+)\)", r"random(\1)", re.sub(pattern, replace, text))

    def add(self, formula: Formula, node: ast.expr) -> None:
        function = _function(node)
        if function in self._shapes:
            formula.shaped.append(self._shaped(node))
        elif function in ("C", "random") and isinstance(node, ast.Call) and not node.keywords:
            factors = formula.categorical if function == "C" else formula.random
            factors.append(self._column(self._argument(node)))
        else:
            formula.plain.append(self.variable(node))

    def variable(self, node: ast.expr) -> Variable:
        if not isinstance(node, ast.Call):
            return Variable(self._column(node))
        checks.check_choice("function", _function(node), [*self._shapes, *TRANSFORMS, "C"])
        if _function(node) not in TRANSFORMS or node.keywords:
            allowed = f"a column, or one of {', '.join(TRANSFORMS)} of it"
            raise ValueError(f"{self._show(node)} cannot stand there. Use {allowed}.")
        return Variable(self._column(self._argument(node)), _function(node))

    def _shaped(self, node: ast.expr) -> ShapedTerm:
        shape, options = [], {}
        while isinstance(node, ast.Call) and (function := _function(node)) in self._shapes:
            shape.append(str(function))
            for keyword in node.keywords:
                checks.check_choice("option", keyword.arg, _OPTIONS)
                read = self._column if keyword.arg == "by" else self._literal
                options[str(keyword.arg)] = read(keyword.value)
            node = self._argument(node)
        return ShapedTerm(self.variable(node), tuple(shape), options)

    def _argument(self, node: ast.Call) -> ast.expr:
        if len(node.args) != 1:
            raise ValueError(f"{self._show(node)} must have exactly one column.")
        return node.args[0]

    def _literal(self, node: ast.expr) -> object:
        try:
            return ast.literal_eval(node)
        except ValueError:
            raise ValueError(f"An option must be a plain value, got {self._show(node)}.") from None

    def _column(self, node: ast.expr) -> str:
        name = self._show(node)
        checks.check_choice("column", name, self._columns)
        return name

    def _show(self, node: ast.expr) -> str:
        names = {alias: name for name, alias in self._names.items()}
        text = node.value if isinstance(node, ast.Constant) else None
        source = text if isinstance(text, str) else ast.unparse(node)
        return re.sub(r"_column_\d+_", lambda match: names.get(match[0], match[0]), source)


def _function(node: ast.expr) -> str | None:
    return ast.unparse(node.func).removeprefix("np.") if isinstance(node, ast.Call) else None
