"""Write mixed_formulas.json: R's model matrices for random formulas. Needs R, lme4 and jsonlite.

Usage: make_mixed_formulas.py [FORMULA_COUNT [OUTPUT_FILE]]

Each matrix is stored as its column names and the product of its transpose with the column `y`.
"""

import json
import random
import subprocess
import sys
from pathlib import Path

import numpy as np

VARIABLES = ["x", "z", "a", "b", "o", "flag", "log(w)", "poly(u, 2)"]
GROUPS = ["g", "h", "g:h", "g/h"]
FIXED_PARTS = [
    "(0 + x)",
    "(x - 1)",
    "(1 + z):x",
    "(1 + a)*x",
    "x %in% (a + b)",
    "0 + o",
    "o * a",
    "x:o",
    "factor(o, ordered = FALSE)",
    "ordered(a) + factor(o)",
    "poly(u, 1) + poly(x, 2, raw = TRUE)",
    "scale(x, center = 2, scale = FALSE)",
    'I(a == "v") + I(o > "mid")',
]
BASES = [
    "bs(x)",
    "bs(x, 6)",
    "bs(x, knots = 0.3)",
    "bs(x, knots = c(0.5, -0.5))",
    "bs(x, knots = quantile(x, c(0.2, 0.7)))",
    "bs(x, df = 4, degree = 1)",
    "bs(x, df = 5, degree = 2, intercept = TRUE)",
    "bs(x, df = 5, Boundary.knots = c(-1, 1))",
    *(f"ns(x, {df})" for df in (1, 2, 3, 4, 5, 8)),
    "ns(x, knots = c(-0.5, 0.5), Boundary.knots = c(-1, 1))",
    "ns(x, df = 4, intercept = T)",
    "poly(x, 4)",
    "scale(x)",
]
NEW_X = [-6, -0.4, 0.9, 4.5]

SCRIPT = """
suppressMessages({library(lme4); library(splines)})
input <- jsonlite::fromJSON(readLines("stdin"))
d <- as.data.frame(input$table)
d$o <- ordered(d$o, input$levels)
describe_matrix <- function(formula) {
    m <- model.matrix(formula, d)
    list(names = I(as.character(colnames(m))), products = I(c(crossprod(m, d$y))))
}
describe_formula <- function(fixed, random) list(
    formula = paste("y ~", fixed, "+", random),
    fixed = describe_matrix(as.formula(paste("~", fixed))),
    random = lapply(findbars(as.formula(paste("y ~", random))), function(bar) c(
        list(group = deparse(bar[[3]])), describe_matrix(eval(call("~", bar[[2]]))))))
describe_basis <- function(text) {
    model <- terms(model.frame(as.formula(paste("~ 0 +", text)), d))
    m <- suppressWarnings(model.matrix(model, data.frame(x = input$new_x)))
    list(call = text, names = I(colnames(m)), matrix = unname(m))
}
cat(jsonlite::toJSON(list(
    formulas = unname(Map(describe_formula, input$fixed, input$random)),
    bases = lapply(input$bases, describe_basis)), digits = I(11), auto_unbox = TRUE))
"""


def build_table(row_count=120):
    rng = np.random.default_rng(0)
    table = {name: rng.normal(size=row_count).round(2) for name in "yxzut"}
    table["w"] = rng.uniform(1.5, 9, row_count).round(2)
    labels = {"a": list("uvw"), "b": list("pq"), "flag": [False, True]}
    labels |= {"o": ["low", "mid", "high", "top", "max"], "g": list("ABC"), "h": list("DE")}
    table |= {name: rng.choice(levels, row_count) for name, levels in labels.items()}
    return {name: column.tolist() for name, column in table.items()}, labels["o"]


def generate_expression(rng, depth):
    if depth == 0 or rng.random() < 0.15:
        return rng.choice(VARIABLES) if rng.random() < 0.8 else rng.choice(["0", "1", "-1"])
    left, right = (generate_expression(rng, depth - 1) for _ in range(2))
    if rng.random() < 0.08:
        return f"({left} + {right})^2"
    operator = rng.choice([" + "] * 5 + [" - ", ":", ":", " * ", " * ", "/", " %in% "])
    return f"({left}{operator}{right})" if rng.random() < 0.6 else f"{left}{operator}{right}"


def generate_random_term(rng):
    bar = rng.choice(["|", "|", "||"])
    effects = rng.choice(
        [f"{generate_expression(rng, 1)} + t", f"({generate_expression(rng, 1)} + t)"]
    )
    return f"({effects} {bar} {rng.choice(GROUPS)})"


if __name__ == "__main__":
    formula_count = int(sys.argv[1]) if len(sys.argv) > 1 else 100
    output_file = (
        sys.argv[2] if len(sys.argv) > 2 else Path(__file__).with_name("mixed_formulas.json")
    )
    rng = random.Random(0)
    table, levels = build_table()
    fixed = FIXED_PARTS + [
        generate_expression(rng, rng.choice([2, 2, 3])) for _ in range(formula_count)
    ]
    terms = ["((0 + x) | g)", *(generate_random_term(rng) for _ in fixed[1:])]
    inputs = {"table": table, "levels": levels, "new_x": NEW_X}
    request = json.dumps(inputs | {"fixed": fixed, "random": terms, "bases": BASES})
    output = subprocess.check_output(["Rscript", "-e", SCRIPT], input=request + "\n", text=True)
    text = json.dumps(inputs | json.loads(output), separators=(",", ":"))
    Path(output_file).write_text(text.replace('{"formula"', '\n{"formula"') + "\n")
