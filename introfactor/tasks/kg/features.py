"""Node features, put in the order of a graph's entities once, and then memory-mapped. Nothing here imports torch."""

import re
import shutil
from pathlib import Path

from introfactor.config import KGConfig
from introfactor.config.kg_inference import FeatureSettings
from introfactor.console import say
from introfactor.data.files import check_regular, reading
from introfactor.data.graph import Graph
from introfactor.data.storage import building, cached, digest, link_files, map_array, read_manifest
from introfactor.errors import UserError

FORMAT = 1
MANIFEST, VECTORS = "features.json", "features.npy"
_ENCODER_FILES = ["*.json", "*.txt", "*.model", "model*.safetensors"]


class Features:
    def __init__(self, folder: Path) -> None:
        manifest = read_manifest(folder / MANIFEST, FORMAT)
        self.folder = folder
        self.fingerprint: str = manifest["fingerprint"]
        """Of the source and not of the vectors, since an encoder rounds differently on another machine."""
        self.rms: float = manifest["rms"]
        self.missing: int = manifest["missing"]
        self.example: str = manifest["example"]
        """The label of one of the `missing` entities."""
        self.vectors = map_array(folder / VECTORS)
        """float32 [entities, width]; zeros where the source has no row."""
        self.width: int = self.vectors.shape[1]

    def __reduce__(self) -> tuple[type, tuple[Path]]:
        """Sent to another rank, features are their folder and not their array."""
        return Features, (self.folder,)

    def copy_to(self, folder: Path) -> None:
        with building(folder) as draft:
            link_files([self.folder / MANIFEST, self.folder / VECTORS], draft)


def prepare_features(config: KGConfig, graph: Graph) -> Features | None:
    """None if the config names no features."""
    settings = config.features
    if not (source := settings.path or settings.text):
        return None
    _check_source(source)
    encoder = Path(settings.encoder)
    description: list[object] = [FORMAT, graph.fingerprint]
    files = [source]
    if settings.text:
        description += [config.data.encoding, settings.max_tokens, encoder.is_absolute() or settings.encoder]
        if encoder.is_absolute():
            files += sorted(file for pattern in _ENCODER_FILES for file in encoder.glob(pattern))
    with reading(source):
        fingerprint = digest(description, files)

    def build(folder: Path) -> None:
        from introfactor.tasks.kg.feature_files import write_features

        write_features(folder, config, graph, fingerprint)

    features = Features(cached(config.cache_dir / "features" / fingerprint, build))
    say(f"{source}: {features.width:,} features an entity")
    if features.missing:
        say(f"  Entities without any, which start from noise: {features.missing:,}, such as {features.example}")
    return features


def download_encoder(settings: FeatureSettings, cache_dir: Path) -> Path | None:
    """Check that the features' file exists, and return the encoder's folder, downloaded the first time, if one is
    needed. `prepare_features` then works without internet access."""
    if source := settings.path or settings.text:
        _check_source(source)
    if not settings.text:
        return None
    name = settings.encoder
    if Path(name).is_dir():
        return Path(name)
    if not re.fullmatch(r"\w[\w.-]*(/\w[\w.-]*)?", name):
        raise UserError(f"features.encoder: {name} is not a folder. Give a model's folder or its Hugging Face name.")

    def fetch(folder: Path) -> None:
        from huggingface_hub import snapshot_download

        say(f"Downloading the encoder {name}")
        try:
            snapshot = snapshot_download(
                name, cache_dir=folder / "hub", allow_patterns=_ENCODER_FILES, ignore_patterns="*/*"
            )
        except Exception as error:  # The hub's errors share no base with those of its HTTP client.
            raise UserError(
                f"features.encoder: {name} is not a folder, and could not be downloaded "
                f"({str(error).strip().partition(chr(10))[0]}). Check the name, or give the model's folder."
            ) from None
        for file in Path(snapshot).iterdir():
            shutil.copyfile(file, folder / file.name)
        shutil.rmtree(folder / "hub")

    return cached(cache_dir / "encoders" / name.replace("/", "--"), fetch)


def _check_source(path: Path) -> None:
    if not path.exists():
        raise UserError(f"The features' file {path} does not exist.")
    check_regular(path)
