"""Opens a saved result of any kind."""

import os
from collections.abc import Sequence
from typing import Any

from constrained_gp.models.choice import Choice
from constrained_gp.results import storage
from constrained_gp.results.curve_fit import CurveFit
from constrained_gp.results.formula_fit import FormulaFit
from constrained_gp.results.many_fit import ManyFit
from constrained_gp.results.sparse_fit import SparseFit

_KINDS: dict = {"curve": CurveFit, "formula": FormulaFit, "sparse": SparseFit}


def load(path: str | os.PathLike, custom: Sequence[Choice] = ()) -> Any:
    """Return the result that `save` wrote. The file holds only numbers and text, so no code is run.

    Args:
        path: The file.
        custom: Any priors, shapes and families of your own that the fit was made with.
    """

    def build(record: dict, fetch: storage.Fetch) -> object:
        if record["kind"] == "many":
            return ManyFit._from_record(record, fetch, custom)
        return _KINDS[record["kind"]]._from_record(fetch(record), custom)

    return storage.read(path, build)
