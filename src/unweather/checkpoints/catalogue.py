"""The weights that have a name: where each is, and what it is for."""

import hashlib
from dataclasses import dataclass
from pathlib import Path

from unweather.errors import FileError


@dataclass(frozen=True)
class HubFile:
    """A file on the Hugging Face Hub, pinned to one commit."""

    repository: str
    revision: str
    name: str
    size: int
    sha256: str

    def fetch(self) -> Path:
        import huggingface_hub

        page = f"https://huggingface.co/{self.repository}"
        try:
            path = Path(
                huggingface_hub.hf_hub_download(
                    self.repository, self.name, revision=self.revision, token=False
                )
            )
        except Exception as error:  # its errors share no base class
            raise FileError(
                f"{page}: cannot be downloaded ({type(error).__name__}); check the connection, "
                f"or get {self.name} from there and give its path"
            ) from error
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
        trained_for="noise, JPEG damage and rain",
        licence="MIT",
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
