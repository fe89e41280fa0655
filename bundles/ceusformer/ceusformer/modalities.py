"""The three modes."""

from causal_imaging.errors import UserError, nearest_hint

BMODE, CONTRAST = "bmode", "contrast"
_MODES = {"both": (BMODE, CONTRAST), BMODE: (BMODE,), CONTRAST: (CONTRAST,)}


def used_modalities(mode: str) -> tuple[str, ...]:
    if not isinstance(mode, str) or mode not in _MODES:
        hint = nearest_hint(str(mode), _MODES)
        raise UserError(f"The setting 'modalities' must be both, bmode or contrast, not '{mode}'. {hint}")
    return _MODES[mode]
