"""The experiments of the papers, as study files."""

from collections.abc import Sequence
from pathlib import Path
from typing import Any

from ...errors import InputError, look_up
from ..study import Study, read_study

STUDIES = {path.stem: path for path in sorted(Path(__file__).parent.glob("*.toml"))}


def paper_study(
    name: str,
    data: str | None,
    limit: int | None,
    victims: Sequence[str],
    training_data: str | None,
    training_limit: int | None,
) -> Study:
    """A bundled study on its own or the given data: all of it, or fewer clouds and victims."""
    study = read_study(look_up("experiment", name, STUDIES))
    limit = study.data.limit if limit is None else limit
    changes: dict[str, Any] = {
        "data": study.data.changed(source=data or study.data.source, limit=limit)
    }
    if study.training:
        changes["training"] = study.training.changed(
            source=training_data or data or study.training.source, limit=training_limit
        )
    elif training_data or training_limit:
        raise InputError(f"{name} trains nothing, so it takes no training data or limit")
    if victims:
        blocks = study.blocks()
        known = list(dict.fromkeys(model for block in blocks for model in block.models))
        for victim in victims:
            look_up("victim", victim, dict.fromkeys(known))
        changes["grid"] = [
            block.changed(models=own, transfer=known if block.transfer is None else block.transfer)
            for block in blocks
            if (own := [model for model in block.models if model in victims])
        ]
    return study.changed(**changes)
