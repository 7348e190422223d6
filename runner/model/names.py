"""The names that `/model` offers and checks, as far as the price list knows them."""

import difflib
import functools

from agent_box.runner.model.catalog import listed_names, look_up
from agent_box.runner.model.providers import PROVIDERS


@functools.cache
def known_models() -> tuple[str, ...]:
    """Returns each provider's prefix, then every listed model as PROVIDER/NAME."""
    listed = (f"{each.name}/{name}" for each in PROVIDERS if each.seller for name in listed_names(each.seller))
    return (*(f"{each.name}/" for each in PROVIDERS), *listed)


def doubt_about(model: str) -> str | None:
    """Says that a hosted provider is not known to have this model, if so."""
    prefix, _, name = model.partition("/")
    seller = next((each.seller for each in PROVIDERS if each.name == prefix.lower()), None)
    if not (seller and name) or look_up(seller, name).tariff:
        return None
    near = difflib.get_close_matches(name, listed_names(seller), 1)
    return f"{prefix} is not known to have {name}" + (f"; did you mean {prefix}/{near[0]}?" if near else ".")
