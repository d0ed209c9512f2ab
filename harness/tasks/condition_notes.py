"""The sentence on where a model is weakest, for the terminal and the report alike."""

from collections.abc import Iterator
from typing import cast

from ..errors import count
from ..render.formatting import percent
from ..schema import Results
from ..scores.condition_findings import ConditionFindings
from ..scores.conditions import PHRASES


def condition_notes(results: Results) -> Iterator[str]:
    findings = cast(ConditionFindings | None, results.get("conditions"))
    if findings is None or findings["score"] is None:
        return
    within = f" within each {findings['within']}" if findings["within"] else ""
    looks, weakest = count(len(findings["tests"]), "slice"), findings["weakest"]
    if not findings["tests"]:
        yield f"The images are too few or too alike{within} to tell under which condition the model is weakest."
    elif weakest is None:
        yield (f"No image condition significantly lowers {findings['score']} ({looks} tested, class by class{within}).")
    else:
        measure, level, p_value = weakest["measure"], weakest["level"], weakest["p_value"]
        significance = "p < 0.001" if p_value < 0.001 else f"p = {p_value:.3f}"
        yield (
            f"The model is weakest on the {PHRASES[measure][level]} ({findings['measures'][measure]['slice']} "
            f"{level}): compared class by class{within}, its {findings['score']} is {percent(-weakest['gap'])} points "
            f"lower than on the others ({significance}, corrected for {looks})."
        )
