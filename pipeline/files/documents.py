"""The base of our JSON files. configs/migrations.py brings older formats up to date."""

from typing import Any, ClassVar, TypeVar

from pydantic import BaseModel, ConfigDict, ValidationError

from configs.errors import InputError
from pipeline.files import storage

Own = TypeVar("Own", bound="Document")


class Document(BaseModel):
    model_config = ConfigDict(frozen=True)

    FILE: ClassVar[str] = ""
    VERSION: ClassVar[int] = 1
    HINT: ClassVar[str] = "Delete it; no work is lost."  # What to do if it is corrupt.

    @classmethod
    def load(cls: type[Own], folder: str, name: str = "") -> Own | None:
        """None if the file is absent. `name` replaces FILE."""
        path = storage.join(folder, name or cls.FILE)
        document = storage.read_json(path, newest_version=cls.VERSION, hint=cls.HINT)
        try:
            return None if document is None else cls.model_validate(document)
        except ValidationError as error:
            raise InputError(f"{path} is incomplete ({error.errors()[0]['loc'][0]}). {cls.HINT}") from None

    def save(self, folder: str, name: str = "", **options: Any) -> None:
        document = {"format_version": self.VERSION, **self.model_dump(**options)}
        storage.write_json(storage.join(folder, name or self.FILE), document)
