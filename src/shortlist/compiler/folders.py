"""Finds the model's file in a folder that MLflow or Spark wrote, or that holds little else."""

import json
from collections.abc import Mapping
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

import yaml

from shortlist.compiler.names import read_names
from shortlist.compiler.text import is_text_model
from shortlist.errors import ModelError, preview

NAMES_FILE = "names.txt"
"""A feature map beside a model's file."""
MLFLOW_FILE = "MLmodel"

_BESIDE_A_MODEL = (".data", ".onnx_data", ".md", ".sha256", ".log", ".dvc")
"""ONNX's external weights, and notes."""
_FLAVOURS = ("xgboost", "lightgbm", "catboost", "onnx")
_PICKLES = (".pkl", ".skops")
_SPARK_FILES = ("model/part-*", "data/XGBoost*Model", "data/model", "model")
"""Where xgboost.spark, XGBoost4J-Spark and CatBoost put the model, beside `metadata/`."""


@dataclass(frozen=True)
class ModelFile:
    path: Path
    names: tuple[str, ...] | None = None
    """From the folder's `names.txt`."""
    recorded_names: tuple[str, ...] = ()
    """The columns as MLflow or Spark noted them."""


def is_model_folder(folder: Path) -> bool:
    """Whether MLflow, Spark or Hugging Face wrote this folder: one model, not a repository."""
    marks = (MLFLOW_FILE, "part-*", "metadata/part-*")
    return is_text_model(folder) or any(
        found.is_file() for mark in marks for found in folder.glob(mark)
    )


def model_in(folder: Path) -> ModelFile:
    """The file that a folder stands for. A text model is its whole folder. Nothing is unpickled."""
    if is_text_model(folder):
        return ModelFile(folder)
    try:
        if (folder / MLFLOW_FILE).is_file():
            found = _from_mlflow(folder)
        elif _files(folder, "metadata/part-*"):
            found = _from_spark(folder, _metadata(folder))
        else:
            found = _only_model(folder)
    except OSError as error:
        raise ModelError(f"cannot read {error.filename or folder}: {error.strerror}") from None
    except (ValueError, LookupError, TypeError, AttributeError, RecursionError, yaml.YAMLError):
        raise ModelError(
            f"{folder}: cannot make sense of its {MLFLOW_FILE} or metadata; give the model's file"
        ) from None
    names = folder / NAMES_FILE
    return replace(found, names=read_names(names)) if names.exists() else found


def _files(folder: Path, pattern: str) -> list[Path]:
    """Spark writes an empty file for each partition without the model."""
    return sorted(file for file in folder.glob(pattern) if file.is_file() and file.stat().st_size)


def _only_model(folder: Path) -> ModelFile:
    entries = _files(folder, "part-*") or [
        entry
        for entry in sorted(folder.iterdir())
        if entry.name[0] != "." and entry.name != NAMES_FILE and entry.suffix not in _BESIDE_A_MODEL
    ]
    if len(entries) == 1 and entries[0].is_dir() and is_model_folder(entries[0]):
        return model_in(entries[0])
    if len(entries) != 1 or entries[0].is_dir():
        raise ModelError(
            f"{folder} is not a bundle: it has no manifest.json. Expected that, a folder from "
            "MLflow or Spark, or one model's file, found "
            f"{preview(entry.name for entry in entries) or 'nothing'}"
        )
    return ModelFile(entries[0])


def _from_mlflow(folder: Path) -> ModelFile:
    described = yaml.safe_load((folder / MLFLOW_FILE).read_bytes())
    flavours = described["flavors"]
    if "spark" in flavours:
        return _from_spark_pipeline(_inside(folder, flavours["spark"]["model_data"]))
    saved = [flavours[name].get("data", ".pkl") for name in _FLAVOURS if name in flavours]
    if not saved or saved[0].endswith(_PICKLES):
        raise ModelError(
            f"{folder} holds a pickled model (flavours: {preview(flavours)}), which can run any "
            "code and is never opened; load it with MLflow and pass the object to "
            "`shortlist.compile`, or log the booster itself"
        )
    columns = json.loads((described.get("signature") or {}).get("inputs") or "[]")
    return ModelFile(_inside(folder, saved[0]), recorded_names=_signature_names(columns))


def _signature_names(columns: list[Mapping[str, Any]]) -> tuple[str, ...]:
    names = [column.get("name") for column in columns if column["type"] != "tensor"]
    named = names and all(isinstance(name, str) and not name.isdigit() for name in names)
    return tuple(map(str, names)) if named else ()


def _inside(folder: Path, name: str) -> Path:
    if Path(name).is_absolute() or ".." in Path(name).parts:
        raise ModelError(f"{folder}: its {MLFLOW_FILE} names {preview([name])}, which lies outside")
    return folder / name


def _from_spark_pipeline(folder: Path) -> ModelFile:
    """A VectorAssembler before the model only lines the columns up."""
    stages = sorted(folder.glob("stages/*"))
    if others := [stage.name for stage in stages[:-1] if "_VectorAssembler_" not in stage.name]:
        raise ModelError(
            f"{folder} is a Spark pipeline that changes its inputs in {preview(others)}; give "
            f"the folder of its last stage, {stages[-1].name}, and send it what those stages make"
        )
    model = model_in(stages[-1])
    if len(stages) != 2:
        return model
    return replace(model, recorded_names=tuple(_options(_metadata(stages[0]))["inputCols"]))


def _metadata(folder: Path) -> Any:
    return json.loads(_files(folder, "metadata/part-*")[0].read_bytes())


def _options(metadata: Mapping[str, Any]) -> dict[str, Any]:
    return {**metadata.get("defaultParamMap", {}), **metadata.get("paramMap", {})}


def _from_spark(folder: Path, metadata: Mapping[str, Any]) -> ModelFile:
    if (folder / "stages").is_dir():
        return _from_spark_pipeline(folder)
    options = _options(metadata)
    if str(options.get("missing", "nan")).lower() not in ("nan", "none"):
        raise ModelError(
            f"{folder} was trained with missing={options['missing']}, which the trees do not "
            "record; give the model's own file, and NaN in place of that value when scoring"
        )
    files = [file for pattern in _SPARK_FILES for file in _files(folder, pattern)]
    if len(files) != 1:
        raise ModelError(
            f"{folder} holds a Spark {preview([metadata.get('class')])}, with no file of XGBoost, "
            "LightGBM or CatBoost; save it with `saveNativeModel`, or export it to ONNX"
        )
    return ModelFile(files[0], recorded_names=tuple(options.get("features_cols") or ()))
