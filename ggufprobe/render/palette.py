"""The page's colours, by CSS variable: each in light and in dark."""

# After Okabe and Ito's set, which stays distinct under the common colour blindnesses.
SERIES = [
    ("#0072b2", "#4ba8e8"),
    ("#d98b00", "#f0ad2e"),
    ("#009e73", "#2cc198"),
    ("#cc79a7", "#e197c0"),
    ("#56b4e9", "#b0e0fa"),
    ("#c94f00", "#f0703a"),
    ("#b8a900", "#f0e442"),
    ("#4d4d4d", "#c8c8c8"),
]
COLOURS = {
    "paper": ("#ffffff", "#15181c"),
    "ink": ("#1c2128", "#e6e9ed"),
    "faint": ("#5b6570", "#9ca6b1"),
    "rule": ("#dfe3e8", "#30363d"),
    "panel": ("#f4f6f8", "#1e2329"),
    "mark": ("#ffe9b8", "#54410f"),
    **{f"series-{index}": pair for index, pair in enumerate(SERIES)},
}
