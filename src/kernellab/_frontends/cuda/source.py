"""What the text of a .cu file tells: its headers, its kernels, and their parameters' names."""

import re
from dataclasses import dataclass
from pathlib import Path

from kernellab._files.reading import read_text
from kernellab._files.tracebacks import short_path
from kernellab._model.errors import UsageError, suggest

MAX_FILE_BYTES = 16 << 20

_COMMENT = re.compile(r'//[^\n]*|/\*.*?\*/|("(?:\\.|[^"\\\n])*")', re.DOTALL)
_INCLUDE = re.compile(r'^[ \t]*#[ \t]*include[ \t]*(?:["<]([^">\n]+)|(\w))', re.MULTILINE)
_ATTRIBUTE = re.compile(r"\b__\w+__\s*\((?:[^()]|\((?:[^()]|\([^()]*\))*\))*\)")
_FUNCTION = r"\b(\w+)\s*\(((?:[^(){};]|\([^()]*\))*)\)\s*(?:noexcept\s*)?\{"
_KERNEL = re.compile(r"\b__global__\b[^(){};]*?" + _FUNCTION)


@dataclass(frozen=True)
class Source:
    """
    Attributes:
        contents: Of the file, and of the headers beside it that it includes.
        is_complete: False if a macro names a header, so that it may depend on more.
    """

    path: Path
    contents: dict[str, str]
    is_complete: bool

    @classmethod
    def read(cls, path: Path) -> "Source":
        contents: dict[str, str] = {}
        queue, is_complete = [path], True
        for file in queue:
            if str(file) in contents:
                continue
            contents[str(file)] = text = read_text(file, MAX_FILE_BYTES, "replace")
            for header, macro in _INCLUDE.findall(text):
                is_complete = is_complete and not macro
                places = [folder / header for folder in (file.parent, path.parent)]
                queue += [place.resolve() for place in places if place.is_file()][:1]
        return cls(path, contents, is_complete)

    @property
    def text(self) -> str:
        return self.contents[str(self.path)]

    @property
    def code(self) -> str:
        """All that it consists of, without comments and attributes."""
        bare = _COMMENT.sub(lambda found: found[1] or " ", "\n".join(self.contents.values()))
        return _ATTRIBUTE.sub(" ", bare)

    def kernels(self) -> list[str]:
        return list(dict.fromkeys(name for name, _ in _KERNEL.findall(self.code)))

    def only_kernel(self) -> str:
        if len(kernels := self.kernels()) != 1:
            raise UsageError(
                f"Say which kernel of {short_path(str(self.path))} is meant: --kernel NAME. "
                f"{suggest('', kernels)}"
            )
        return kernels[0]

    def mentions(self, name: str) -> bool:
        """A macro may put a name together."""
        code = self.code
        return "##" in code or bool(re.search(rf"\b{re.escape(stem(name))}\b", code))

    def parameter_names(self, name: str) -> list[str] | None:
        """None if the definition is not plain to see. A parameter with no name has ""."""
        found = [listed for own, listed in re.findall(_FUNCTION, self.code) if own == stem(name)]
        if len(found) != 1:
            return None
        listed = re.sub(r"<[^<>]*>|\[[^\[\]]*\]|=[^,]*", "", found[0])
        words = [re.findall(r"\w+", parameter) for parameter in listed.split(",")]
        return [own[-1] if len(own) > 1 else "" for own in words if own not in ([], ["void"])]


def stem(name: str) -> str:
    """`add` of `space::add<float>`."""
    return name.partition("<")[0].rpartition("::")[2].strip()
