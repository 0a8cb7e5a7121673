"""The frameworks' functions that reach files from compiled code, past Python's own."""

import glob
import os
import shutil
from functools import cache, partial
from operator import attrgetter
from pathlib import Path
from sys import modules
from typing import Any

from lockstep.recording.patching import Call, when_imported
from lockstep.recording.scripts.files import Handler, by_mode, local_path, moved, redirect
from lockstep.recording.scripts.overlay import Overlay


def _as_python(function: Call) -> Handler:
    """For TensorFlow's file functions that Python has too, and that are redirected there."""

    def handler(overlay: Overlay, original: Call, *arguments: Any) -> Call:
        paths = [local_path(own) for own in arguments if not isinstance(own, bool)]
        return partial(function, *paths) if all(paths) else partial(original, *arguments)

    return handler


def _save_checkpoint(
    overlay: Overlay, original: Call, saver: Any, file_prefix: Any, *more: Any, **named: Any
) -> Call:
    """It returns the path that it wrote to, which must be the script's own."""
    save = moved("to_write", 1)(overlay, original, saver, file_prefix, *more, **named)

    def save_and_name() -> Any:
        written = save()
        if (path := local_path(file_prefix)) is None:
            return written
        own = os.fsdecode(written.numpy()).replace(save.args[1], path)
        return modules["tensorflow"].constant(own)

    return save_and_name


def _restore(place: int, keyword: str) -> Handler:
    """A TensorFlow checkpoint is named by a prefix, which is itself no file."""

    def handler(overlay: Overlay, original: Call, *arguments: Any, **named: Any) -> Call:
        index = f"{local_path(next(iter(arguments[place:]), named.get(keyword)))}.index"
        if overlay.to_read(index) == index:
            return partial(original, *arguments, **named)
        return moved("to_write", place, keyword)(overlay, original, *arguments, **named)

    return handler


def _make_folders(path: str) -> None:
    Path(path).mkdir(parents=True, exist_ok=True)


def _fill_folder(place: int, keyword: str) -> Handler:
    """Compiled code would make the folders that lead to it, which the overlay must know of."""

    def handler(overlay: Overlay, original: Call, *arguments: Any, **named: Any) -> Call:
        if path := local_path(next(iter(arguments[place:]), named.get(keyword))):
            for folder in reversed(Path(path).absolute().parents):
                Path(overlay.to_change(str(folder))).mkdir(exist_ok=True)
        return moved("to_fill", place, keyword)(overlay, original, *arguments, **named)

    return handler


FUNCTIONS: dict[str, dict[str, Handler]] = {
    "torch": {
        "save": moved("to_write", 1, "f"),
        "load": moved("to_read", 0, "f"),
        "serialization.save": moved("to_write", 1, "f"),
        "jit.RecursiveScriptModule.save": moved("to_write", 1, "f"),
        "jit.load": moved("to_read", 0, "f"),
        "export.save": moved("to_write", 1, "f"),
        "export.load": moved("to_read", 0, "f"),
    },
    "safetensors": {
        "serialize_file": moved("to_write", 1, "filename"),
        "safe_open": moved("to_read", 0, "filename"),
    },
    "tokenizers": {
        "Tokenizer.save": moved("to_write", 1),
        "Tokenizer.from_file": moved("to_read"),
        "models.Model.save": _fill_folder(1, "folder"),
    },
    "h5py": {"File.__init__": by_mode(1, "name")},
    "tensorflow": {
        "saved_model.save": _fill_folder(1, "export_dir"),
        "saved_model.load": moved("to_read", 0, "export_dir"),
        "summary.create_file_writer": _fill_folder(0, "logdir"),
    },
    "tensorflow.python.checkpoint.checkpoint": {
        "TrackableSaver.save": _save_checkpoint,
        "TrackableSaver.restore": _restore(1, "save_path"),
    },
    "tensorflow.python.training.py_checkpoint_reader": {
        "NewCheckpointReader": _restore(0, "filepattern")
    },
    "tensorflow.python.lib.io.file_io": {
        "_pywrap_file_io.WritableFile": by_mode(0, "filename"),
        "_pywrap_file_io.BufferedInputStream": moved("to_read"),
        "_pywrap_file_io.FileExists": moved("to_read"),
        "_pywrap_file_io.IsDirectory": moved("to_read"),
        "_pywrap_file_io.Stat": moved("to_read"),
        "_pywrap_file_io.GetChildren": _as_python(lambda path: os.listdir(path)),  # noqa: PTH208
        "_pywrap_file_io.GetMatchingFiles": _as_python(glob.glob),
        "_pywrap_file_io.CreateDir": _as_python(_make_folders),
        "_pywrap_file_io.RecursivelyCreateDir": _as_python(_make_folders),
        "_pywrap_file_io.CopyFile": _as_python(shutil.copyfile),
        "_pywrap_file_io.RenameFile": _as_python(lambda old, new: Path(old).replace(new)),
        "_pywrap_file_io.DeleteFile": _as_python(lambda path: Path(path).unlink(missing_ok=True)),
        "_pywrap_file_io.DeleteRecursively": _as_python(lambda path: shutil.rmtree(path)),
    },
    # Orbax makes each checkpoint's folder in Python, and then has TensorStore fill it.
    "orbax.checkpoint._src.serialization.tensorstore_utils": {
        "build_kvstore_tspec": moved("to_read", 0, "directory")
    },
}


@cache
def redirect_frameworks() -> None:
    def redirect_all(module: str) -> None:
        for path, handler in FUNCTIONS[module].items():
            owner, _, name = path.rpartition(".")
            redirect(
                attrgetter(owner)(modules[module]) if owner else modules[module], name, handler
            )

    for module in FUNCTIONS:
        when_imported([module], partial(redirect_all, module))
