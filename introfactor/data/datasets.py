"""Public data sets by name, each pinned to a commit and a checksum."""

from pathlib import Path

from introfactor.console import say
from introfactor.data.storage import cached
from introfactor.errors import UserError

HOST = "https://raw.githubusercontent.com"
_CONVE = "TimDettmers/ConvE/f3c0eb286025410fa5b4c04696c918264163d0ca"
_CODEX = "tsafavi/codex/3132e426c2a6b643b70bad679905a3a6270be440/data/triples"
_GRAIL = "kkteru/grail/2a3dffa719518e7e6250e355a2fb37cd932de91e/data"
_CHAR_RNN = "karpathy/char-rnn/6f9487a6fe5b420b7ca9afb0d7c078e37c1d1b4e/data"
_SPLIT_FILES = ("train.txt", "valid.txt", "test.txt")


def _splits(folder: str, *checksums: str) -> dict[str, str]:
    return {f"{folder}/{name}": checksum for name, checksum in zip(_SPLIT_FILES, checksums, strict=True)}


# For each name, the SHA-256 of each file under HOST.
DATASETS = {
    "umls": {f"{_CONVE}/umls.tar.gz": "26223aa91f0ec8db2324e0f489b9a4425e04d1d0df72ce5cfd62af4b91aee6fd"},
    "fb15k-237": {f"{_CONVE}/FB15k-237.tar.gz": "311df7930f842a02979eaa7a802484a6afe62303c07f915f1e6edbc30cbe05e8"},
    "wn18rr": {f"{_CONVE}/WN18RR.tar.gz": "1eb9152f804c140d163462c0d49f65e5a0b30ab5fbb375c5e3353c11a6249060"},
    "codex-s": _splits(
        f"{_CODEX}/codex-s",
        "64f93b7f314f3936a6f65739721429db3f6a7c8f5a1e1104ec3bb544f7434f59",
        "3831c0e57daef03c3a18cdd1a72e370b496f696c5218883d35c7d2ab8a6a772c",
        "27127fcb34688c4778e88a39ef3c9b540807da846021e9d9685660ac1838aca1",
    ),
    "fb237_v1": _splits(
        f"{_GRAIL}/fb237_v1",
        "74ef3120fe38a22e5131064d23108b88a8d339496057fa8467d80dcda8f1cec1",
        "d4c2698d7dc36c0dc39ffb3d810caeafe530d779bf9f6451fac2027f41c2ff6d",
        "130534f98bc3b9621bc866035098b132091e8bc749fbad327b5978f3d47f49f7",
    ),
    "fb237_v1_ind": _splits(
        f"{_GRAIL}/fb237_v1_ind",
        "049829f7047ecf0e0bff0769efca31bc7f811f760c4ffcb20a5680f789b00c61",
        "ac817123c4177ef46b08a3802380a355282b99d4283c43474c9dd91c082107dd",
        "c79d39372be30a3864cfe5094b3022f38b57d88c351dbbfa2d9e7f3368ac23aa",
    ),
    "WN18RR_v1": _splits(
        f"{_GRAIL}/WN18RR_v1",
        "4cc72d4fdcc8206e208e1f59f3c778be5de4a68cfe76776d15245b0d2c08d396",
        "5cebd29da8ada35ac73b6875329884cdf83943ddea454e9f70cc43b423ea479b",
        "f1cb44e999e2540a0a614f4bb710c7f82a9304432ff37ce282749b56c66d0d20",
    ),
    "WN18RR_v1_ind": _splits(
        f"{_GRAIL}/WN18RR_v1_ind",
        "7d1b73c5994e9aa816b34e33ee10707656803ba6b8a0f6066cae7ddc04f87553",
        "cfa28b9d75dbab17ea82a9443a5bf8acb738e60267cc63f8a221b38967e1d238",
        "6df8c00a2e0cf1a4b484ac638c081198926fcbc411ce2e12ccc79d432eead269",
    ),
    "nell_v1": _splits(
        f"{_GRAIL}/nell_v1",
        "d2b5d535ace4d1e3a18e69176e84a3ada1ca62fb4a647a12c4222781b91615ba",
        "d11d6de249ff1185e701536a7d63f0c997cf7cce2646f3d17c06ecc885835726",
        "45ec92b2c2b6cfdd1fe29001dcb1fa5b8fc3c5c4cf0778e67ddad9f6fcce5f53",
    ),
    "nell_v1_ind": _splits(
        f"{_GRAIL}/nell_v1_ind",
        "b0bfb66f65d70586a26703eb022926a75c1f234d1bcdeafe2e8d387be41291ee",
        "297c1c82c944bd76255f6ad4cc22f5ecbb23c9daac366e8991b5770ca0dfb8fc",
        "66a497671114e73f450cf9e5eb79be5e5790121816228eb43e3ba3481e2bfa28",
    ),
    "shakespeare": {
        f"{_CHAR_RNN}/tinyshakespeare/input.txt": "86c4e6aa9db7c042ec79f339dcb96d42b0075e16b8fc2e86bf0ca57e2dc565ed"
    },
}


def named(source: str) -> str | None:
    """The data set of this name, in any case."""
    return next((name for name in DATASETS if name.lower() == source.lower()), None)


def download(name: str, cache_dir: Path) -> Path:
    """The folder of the data set's files, fetched the first time."""

    def fetch(folder: Path) -> None:
        import tarfile

        import pooch

        pooch.get_logger().setLevel("WARNING")
        say(f"Downloading {name}")
        for address, checksum in DATASETS[name].items():
            url = f"{HOST}/{address}"
            try:
                file = Path(pooch.retrieve(url, f"sha256:{checksum}", Path(address).name, folder))
            except (OSError, ValueError) as error:
                cause = "it does not have the published checksum" if "SHA256" in str(error) else error
                raise UserError(
                    f"{name} could not be downloaded from {url}: {cause}. Try again, or run `introfactor prepare` with "
                    "this cache_dir on a machine with internet access, or set data.path to a copy of the files."
                ) from None
            if file.name.endswith(".tar.gz"):
                with tarfile.open(file) as archive:
                    for member in archive:
                        if Path(member.name).name in _SPLIT_FILES and (content := archive.extractfile(member)):
                            (folder / Path(member.name).name).write_bytes(content.read())
                file.unlink()

    return cached(cache_dir.absolute() / "downloads" / name, fetch)
