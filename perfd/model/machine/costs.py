"""Cost profiles: data, with a source for each figure."""

from functools import cache
from pathlib import Path

import msgspec
from msgspec import structs

from perfd.errors import Refusal, no_such
from perfd.model.hardware.ledger import Costs, IdleState
from perfd.model.machine.description import Profile

DEFAULT_PROFILE = "skylake-x"
FIGURE_NAMES = tuple(name.removesuffix("_ns") for name in Costs._fields[1:])


@cache
def profiles() -> dict[str, Profile]:
    paths = sorted((Path(__file__).parent / "profiles").glob("*.json"))
    return {path.stem: msgspec.json.decode(path.read_bytes(), type=Profile) for path in paths}


def complete_profile(profile: Profile | str | None) -> Profile:
    """A profile with every figure: its base, or the default, fills in what it leaves out."""
    if not isinstance(profile, Profile):
        name = profile or DEFAULT_PROFILE
        if name not in profiles():
            raise Refusal("EINVAL", "costs: " + no_such("profile", name, profiles()))
        profile = profiles()[name]
    missing = [key for key in ("idle_states", *FIGURE_NAMES) if getattr(profile, key) is None]
    if not missing and profile.base is None:
        return profile
    base = complete_profile(profile.base)
    return structs.replace(profile, **{key: getattr(base, key) for key in missing})


def costs_of(written: Profile | str | None) -> Costs:
    profile = complete_profile(written)
    states = (IdleState(each.residency_ns, each.exit_ns) for each in profile.idle_states or ())
    figures = (getattr(profile, name).ns for name in FIGURE_NAMES)
    return Costs(tuple(sorted(states, reverse=True)), *figures)
