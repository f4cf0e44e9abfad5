"""Where in its repository a file expects to be imported from."""

from dataclasses import dataclass, replace
from pathlib import Path

# How many folders above a file's package its repository may start.
_HEIGHT = 3


@dataclass(frozen=True)
class Roots:
    """The folders that a file's imports start from.

    Args:
        own: The file's folder.
        marked_root: The folder above those that an ``__init__.py`` marks as packages.
        unmarked: How many more folders its relative imports treat as packages.
        others: Folders above, in which its absolute imports are found.
    """

    own: Path
    marked_root: Path
    unmarked: int = 0
    others: tuple[Path, ...] = ()

    @classmethod
    def of(cls, file: Path) -> "Roots":
        root = next((p for p in file.parents if not (p / "__init__.py").exists()), file.parent)
        return cls(file.parent, root)

    @property
    def package_root(self) -> Path:
        """The folder from which the file's dotted name starts."""
        return self.marked_root.parents[self.unmarked - 1] if self.unmarked else self.marked_root

    @property
    def folders(self) -> list[Path]:
        """In the order of search. A package's own `utils.py` must not hide the repository's."""
        return [self.marked_root, *self.others, self.own, Path.cwd()]

    def widened(self, error: BaseException) -> "Roots | None":
        """Roots under which the import may not fail so, if there are any."""
        if not isinstance(error, ImportError):
            return None
        if "attempted relative import" in str(error):
            has_room = self.unmarked < min(_HEIGHT, len(self.marked_root.parents))
            return replace(self, unmarked=self.unmarked + 1) if has_room else None
        if not isinstance(error, ModuleNotFoundError) or not error.name:
            return None
        home = self._folder_with(error.name)
        if home is None or home in self.others:
            return None
        return replace(self, others=(*self.others, home))

    def _folder_with(self, module: str) -> Path | None:
        for folder in [self.marked_root, *self.marked_root.parents][: _HEIGHT + 1]:
            place = folder.joinpath(*module.split("."))
            if place.with_suffix(".py").is_file() or any(place.glob("*.py")):
                return folder
            if folder.name == module:
                return folder.parent
            if (folder / ".git").exists():
                break
        return None
