"""Loads a project's feature_defs/."""

import runpy
import sys
import traceback
from pathlib import Path

from rankmill import tables
from rankmill.errors import ConfigError
from rankmill.features import Feature

FOLDER = "feature_defs"


def load_features(root: Path) -> dict[str, Feature]:
    """Every file's `FEATURES`, in order of file name. Files named `_*.py` are helpers that the others may import."""
    folder = root / FOLDER
    features: dict[str, Feature] = {}
    defined_in: dict[str, Path] = {}
    for path in sorted(folder.glob("[!_.]*.py")):
        for name, feature in _run(path).items():
            if not isinstance(name, str) or not name.strip():
                raise ConfigError(f"{path}: a feature's name must be text, not {name!r}")
            if not isinstance(feature, Feature):
                raise ConfigError(f"{path}: feature {name} is {feature!r}, not something built with rankmill.features")
            if name.lower() in tables.NOT_FEATURE_NAMES:
                raise ConfigError(f"{path}: the training set has its own column {name}; give the feature another name")
            if name.lower() in defined_in:
                raise ConfigError(f"{path}: feature {name} is also defined in {defined_in[name.lower()]}")
            features[name], defined_in[name.lower()] = feature, path
    if not features:
        raise ConfigError(f"{folder} defines no features: it needs a .py file with a FEATURES dict")
    return features


def _run(path: Path) -> dict[object, object]:
    folder = str(path.parent)
    sys.path.append(folder)
    try:
        found = runpy.run_path(str(path)).get("FEATURES")
    except SyntaxError as error:
        raise ConfigError(f"{error.filename}:{error.lineno}: {error.msg}") from None
    except (Exception, SystemExit) as error:
        own = [frame for frame in traceback.extract_tb(error.__traceback__) if frame.filename.startswith(folder)]
        place = f"{own[-1].filename}:{own[-1].lineno}" if own else path
        raise ConfigError(f"{place}: {type(error).__name__}: {error}") from None
    finally:
        sys.path.remove(folder)
        for helper in path.parent.glob("_*.py"):  # another project's helper may have the same name
            if getattr(sys.modules.get(helper.stem), "__file__", None) == str(helper):
                del sys.modules[helper.stem]
    if not isinstance(found, dict):
        raise ConfigError(f"{path} must give a dict named FEATURES. Name a helper file _{path.name}")
    return found
