"""Formula parsing. Syntax that formulae would drop or reinterpret raises a ValueError."""

import re
from dataclasses import dataclass, field
from itertools import product
from typing import Any

from zoo._compat import parse_formula_tree
from zoo.arguments import format_suggestion

# Each function's parameters, with the defaults of those that have one.
FUNCTIONS: dict[str, dict[str, Any]] = {
    "C": {"x": ...},
    "factor": {"x": ...},
    "ns": {"x": ..., "df": None, "knots": "quantile"},
    "s": {"x": ..., "df": None, "cyclic": False, "by": None},
    "rw1": {"x": ..., "cyclic": False, "by": None},
    "rw2": {"x": ..., "cyclic": False, "by": None},
    "bym2": {"x": ..., "by": None},
    "crossbasis": {"x": ..., "lags": ..., "df": 4, "lag_df": 4, "knots": "quantile"},
    "season": {"x": ..., "harmonics": 1},
    "I": {"x": ...},
    "log": {"x": ...},
    "sqrt": {"x": ...},
    "lag": {"x": ..., "k": ...},
    "lag_mean": {"x": ..., "first": ..., "last": ...},
}
STRUCTURED_FUNCTIONS = ("s", "rw1", "rw2", "bym2")
RANDOM_FUNCTIONS = ("|", *STRUCTURED_FUNCTIONS)
OPERATORS = ("+", "-", "*", "/", "**", "==", "!=", "<", "<=", ">", ">=")
MAX_FORMULA_LENGTH = 5_000
MAX_TERM_COUNT = 1_000

_QUOTED = r"`[^`]*`|['\"][^'\"]*['\"]"
_INVALID_OPERATOR_MESSAGES = {
    "~": "Leave out the outcome and '~': give the right-hand side alone.",
    "-": "Terms cannot be removed, and the intercept always stays. To subtract, write I(a - b).",
}


@dataclass(frozen=True)
class Expression:
    """A ``column``, a ``literal``, or a function or operator of other expressions."""

    head: str
    arguments: tuple[Any, ...]
    text: str = field(compare=False)


type Term = tuple[Expression, ...]


def parse(formula: str) -> list[Term]:
    """Return the terms of `formula`, main effects first. A term is a tuple of factors."""
    if not isinstance(formula, str) or not formula.strip():
        raise ValueError(f"A formula must be text, not {formula!r}. For no terms, write '1'.")
    if len(formula) > MAX_FORMULA_LENGTH:
        raise ValueError(f"A formula may have at most {MAX_FORMULA_LENGTH:,} characters.")
    try:
        # formulae hangs on an unclosed backtick.
        unquoted = re.sub(_QUOTED, "", formula)
        if "`" in unquoted:
            raise ValueError("A backtick is not closed.")
        if "~" in unquoted:
            raise ValueError(_INVALID_OPERATOR_MESSAGES["~"])
        tree, unparsed = parse_formula_tree(_convert_lists_to_calls(formula))
        if unparsed is not None:
            raise ValueError(
                f"Everything from {unparsed!r} on would be ignored. "
                "Join terms with '+', and check the brackets."
            )
        distinct: dict[frozenset[Expression], Term] = {}
        for term in _parse_terms(tree):
            distinct.setdefault(frozenset(term), term)
    except (SyntaxError, RecursionError) as error:
        raise ValueError(
            f"Cannot read the formula {formula!r}: {str(error).rstrip('.')}. Check for a stray "
            "sign or bracket, put odd column names in `backticks`, and write a power as I(x**2)."
        ) from None
    except ValueError as error:
        raise ValueError(f"In the formula {formula!r}: {error}") from None
    return sorted(distinct.values(), key=len)


def _convert_lists_to_calls(formula: str) -> str:
    """Write each argument ``[1, 2]`` as R's ``c(1, 2)``, since formulae has no lists."""

    def convert_match(match: re.Match[str]) -> str:
        return match[0] if match[1] is None else f"{match[1]}c({match[2]})"

    return re.sub(rf"{_QUOTED}|([=,]\s*)\[([^\[\]]*)\]", convert_match, formula)


def get_call_arguments(call: Expression) -> dict[str, Any]:
    """Return the values of a function's arguments after the first, by name."""
    names = list(FUNCTIONS[call.head])[1:]
    return {name: x.arguments[0] for name, x in zip(names, call.arguments[1:], strict=True)}


def _parse_terms(node: Any) -> list[Term]:
    match type(node).__name__:
        case "Grouping":
            return _parse_terms(node.expression)
        case "Literal" if node.value == 1:
            return []
        case "Literal" | "Unary":
            raise ValueError(
                "A number, quoted text or sign is not a term, and the intercept always stays. "
                "Put odd column names in `backticks`."
            )
        case "Binary" if node.operator.lexeme == "|":
            return [(_parse_random_intercept(node),)]
        case "Binary":
            return _combine_terms(
                node.operator.lexeme, _parse_terms(node.left), _parse_terms(node.right)
            )
    return [(_parse_expression(node),)]


def _parse_random_intercept(node: Any) -> Expression:
    is_intercept = type(node.left).__name__ == "Literal" and node.left.value == 1
    groups, *others = _parse_terms(node.right) or [()]
    if not is_intercept or others or {group.head for group in groups} != {"column"}:
        raise ValueError(
            "Random effects must be intercepts for the levels of one column or of a product of "
            "columns, as in (1|g) and (1|a:b)."
        )
    return Expression("|", groups, f"(1|{':'.join(group.text for group in groups)})")


def _combine_terms(operator: str, left: list[Term], right: list[Term]) -> list[Term]:
    if operator == "+":
        return left + right
    if operator not in ("*", ":"):
        arithmetic = f"Between terms, {operator!r} is not arithmetic. Write I(a {operator} b)."
        raise ValueError(_INVALID_OPERATOR_MESSAGES.get(operator, arithmetic))
    if not left or not right:
        raise ValueError(f"{operator!r} needs a term on each side.")
    if any(factor.head in RANDOM_FUNCTIONS for term in left + right for factor in term):
        raise ValueError(
            "Random effects such as (1|g) can only be added to other terms. For a smooth or a "
            "walk in each group, write s(x, by=g)."
        )
    if len(left) * len(right) > MAX_TERM_COUNT:
        raise ValueError(f"It expands to more than {MAX_TERM_COUNT:,} terms.")
    if any(set(a) & set(b) for a, b in product(left, right)):
        raise ValueError("A term is multiplied by itself. For a square, write I(x**2).")
    crossed = [a + b for a, b in product(left, right)]
    return crossed if operator == ":" else left + right + crossed


def _parse_expression(node: Any) -> Expression:
    match type(node).__name__:
        case "Variable" if node.level is None:
            return Expression("column", (node.name.lexeme,), node.name.lexeme)
        case "QuotedName":
            name = node.expression.lexeme[1:-1]
            return Expression("column", (name,), name)
        case "Literal":
            return create_literal(node.value)
        case "Grouping":
            inner = _parse_expression(node.expression)
            return Expression(inner.head, inner.arguments, f"({inner.text})")
        case "Unary":
            right = _parse_expression(node.right)
            symbol = node.operator.lexeme
            return Expression(symbol, (create_literal(0), right), symbol + right.text)
        case "Binary" if node.operator.lexeme in OPERATORS:
            left = _parse_expression(node.left)
            right = _parse_expression(node.right)
            symbol = node.operator.lexeme
            if symbol == "**" and type(node.left).__name__ in ("Unary", "Binary"):
                raise ValueError("A power after a sign or another power needs brackets.")
            return Expression(symbol, (left, right), f"{left.text} {symbol} {right.text}")
        case "Call" if type(node.callee).__name__ == "Variable":
            return _parse_call(node.callee.name.lexeme, node.args)
    raise ValueError(
        f"Only columns, numbers, {' '.join(OPERATORS)} and the listed functions are understood."
    )


def create_literal(value: Any) -> Expression:
    return Expression("literal", (value,), repr(value))


def _parse_knots(node: Any) -> Expression:
    """Parse a list of numbers as one literal, and anything else as usual."""
    callee = node.callee if type(node).__name__ == "Call" else None
    if type(callee).__name__ != "Variable" or node.callee.name.lexeme != "c":
        return _parse_expression(node)
    texts = [_parse_expression(item).text for item in node.args]
    if not texts or not all(re.fullmatch(r"[-+]?[\d.]+(e[-+]\d+)?", text) for text in texts):
        raise ValueError("A list of knots must have one or more numbers, as in knots=[10, 20].")
    return Expression("literal", (tuple(sorted(map(float, texts))),), f"[{', '.join(texts)}]")


def _parse_call(name: str, nodes: list[Any]) -> Expression:
    if name == "offset":
        raise ValueError("offset(...) is not a term. Name the population with expected=.")
    if name not in FUNCTIONS:
        raise ValueError(
            f"There is no function {name!r}.{format_suggestion(name, FUNCTIONS)} "
            f"The functions are {', '.join(FUNCTIONS)}."
        )
    parameters = FUNCTIONS[name]
    usage_error = ValueError(f"{name} takes the arguments ({', '.join(parameters)}), each once.")
    bound_arguments: dict[str, Expression] = {}
    texts = []
    for node in nodes:
        is_keyword = type(node).__name__ == "Assign"
        key = (
            node.name.name.lexeme
            if is_keyword
            else next((p for p in parameters if p not in bound_arguments), "")
        )
        if key in bound_arguments or key not in parameters:
            raise usage_error
        parse_argument = _parse_knots if key == "knots" else _parse_expression
        bound_arguments[key] = parse_argument(node.value if is_keyword else node)
        texts.append(
            f"{key}={bound_arguments[key].text}" if is_keyword else bound_arguments[key].text
        )
    if any(default is ... and key not in bound_arguments for key, default in parameters.items()):
        raise usage_error
    arguments = tuple(
        bound_arguments.get(key, create_literal(default)) for key, default in parameters.items()
    )
    if "by" in bound_arguments and bound_arguments["by"].head != "column":
        raise ValueError(f"by in {name} must be the name of one column, without quotes.")
    if name == "ns" and ("df" in bound_arguments) == isinstance(arguments[2].arguments[0], tuple):
        raise ValueError("ns takes the arguments (x, df, knots), with df or a list of knots.")
    if any(x.head != "literal" for key, x in bound_arguments.items() if key not in ("x", "by")):
        raise ValueError(
            f"After its first argument, {name} takes plain values that are not negative. "
            "Work out any sum first: write 35, not 7*5."
        )
    return Expression("C" if name == "factor" else name, arguments, f"{name}({', '.join(texts)})")
