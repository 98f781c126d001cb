"""Generates the built-in data on first use, and then reads it like any user's files."""

from collections.abc import Callable
from dataclasses import dataclass, replace
from pathlib import Path

from filelock import FileLock

from feedbench import home
from feedbench.data import generated
from feedbench.data.files import unpacked
from feedbench.data.readers import class_files, deepspeech, idx, image_folder, torch_rnn
from feedbench.data.source import Data
from feedbench.errors import FeedbenchError


@dataclass(frozen=True)
class Builtin:
    name: str
    write: Callable[[Path], None]
    read: Callable[[Path], Data]
    version: int = 1  # raise it when `write` changes, so that old files are never served as new

    def load(self) -> Data:
        path = home.folder("data") / f"{self.name}-v{self.version}"
        if not path.exists():
            with FileLock(f"{path}.lock"):
                if not path.exists():
                    unpacked.write_folder(path, self.write, f"the built-in {self.name}")
        try:
            source = self.read(path)
        except FeedbenchError as error:
            raise FeedbenchError(
                f"The built-in {self.name} are damaged. Delete {path} to have them generated again."
            ) from error
        found = replace(source.found, notes=())  # which would name files that the user never chose
        return replace(
            source, origin=f"built-in generated {self.name}", generated=True, found=found
        )


DIGITS = Builtin("digits", generated.write_digits, idx.read)
PHOTOS = Builtin("photos", generated.write_photos, image_folder.read)
SENTENCES = Builtin("sentences", generated.write_sentences, class_files.read)
CORPUS = Builtin("corpus", generated.write_corpus, torch_rnn.read)
CLIPS = Builtin("clips", generated.write_clips, deepspeech.read)
