"""The weights that have a name: where each is, and what it is for."""

import hashlib
import re
from dataclasses import dataclass
from pathlib import Path

from unweather.errors import FileError, UsageError


def fetch_address(address: str) -> Path:
    """`hf://owner/repo/file`, or `hf://owner/repo@revision/file`. A saved login is used."""
    parts = re.fullmatch(r"hf://([^/@]+/[^/@]+)(?:@([^/]+))?/(.+)", address)
    if not parts:
        raise UsageError(f"{address}: write it as hf://owner/repo/file")
    return _download(parts[1], parts[3], parts[2], token=None)


def _download(repository: str, name: str, revision: str | None, token: bool | None) -> Path:
    import huggingface_hub

    try:
        return Path(
            huggingface_hub.hf_hub_download(repository, name, revision=revision, token=token)
        )
    except Exception as error:  # its errors share no base class
        raise FileError(
            f"https://huggingface.co/{repository}: cannot be downloaded ({type(error).__name__}); "
            f"check the connection, or get {name} from there and give its path"
        ) from error


@dataclass(frozen=True)
class HubFile:
    """A file on the Hugging Face Hub, pinned to one commit."""

    repository: str
    revision: str
    name: str
    size: int
    sha256: str

    def fetch(self) -> Path:
        path = _download(self.repository, self.name, self.revision, token=False)
        with path.open("rb") as file:
            if hashlib.file_digest(file, "sha256").hexdigest() != self.sha256:
                raise FileError(f"{path.resolve()}: its checksum is wrong; delete it and try again")
        return path


@dataclass(frozen=True)
class Weights:
    network: str
    trained_for: str
    licence: str
    location: Path | HubFile

    @property
    def size(self) -> int:
        return (
            self.location.stat().st_size if isinstance(self.location, Path) else self.location.size
        )

    @property
    def source(self) -> str:
        return "this package" if isinstance(self.location, Path) else "Hugging Face"

    def fetch(self) -> Path:
        return self.location if isinstance(self.location, Path) else self.location.fetch()


WEIGHTS = {
    "priornet": Weights(
        network="priornet",
        trained_for="noise, JPEG damage, blur, rain, snow or haze",
        licence="MIT, Apache-2.0",
        location=Path(__file__).parents[1] / "weights" / "priornet.safetensors",
    ),
    "histoformer-real": Weights(
        network="histoformer",
        trained_for="real weather, by its authors",
        licence="MIT",
        location=HubFile(
            repository="sunsean/Histoformer",
            revision="f6acde20acaa26ef5e235f2c71ff7637f4d9a945",
            name="Allweather/pretrained_models/net_g_real.pth",
            size=66_603_665,
            sha256="8ae731d0fd5e2761cec7428322c7602146cba42c73188cc4b0fcc17232065958",
        ),
    ),
}
