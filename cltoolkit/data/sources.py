"""The public data sets: what each holds, the files it may come in, and where to download them.

The MD5 sums are torchvision's. notMNIST's, and CIFAR-100's SHA-256, are quoted from third parties.
A file without a checksum is accepted on its content alone.
"""

from collections.abc import Callable
from typing import NamedTuple

from cltoolkit.data import fashion, formats
from cltoolkit.data.formats import Content

HUB = "https://huggingface.co"


class Remote(NamedTuple):
    name: str
    url: str
    checksum: str | None = None


class Source(NamedTuple):
    """One form in which a data set comes."""

    label: str  # for the record of a run
    read: Callable[..., formats.Splits]
    folders: tuple[str, ...]  # where it may lie in a data folder; the first is the place we advise
    patterns: tuple[str, ...]  # each must match something there
    remotes: tuple[Remote, ...] = ()


class DataSet(NamedTuple):
    title: str
    content: Content
    sources: tuple[Source, ...]  # in the order they are tried


def _files(
    label: str, read: Callable[..., formats.Splits], folders: tuple[str, ...], url: str, md5: dict[str, str | None]
) -> Source:
    remotes = tuple(Remote(name, url + name, checksum and f"md5:{checksum}") for name, checksum in md5.items())
    return Source(label, read, folders, tuple(md5), remotes)


def _hugging_face(folder: str, repository: str, inner: str, revision: str = "main", **sha256: str) -> Source:
    url = f"{HUB}/datasets/{repository}/resolve/{revision}/{inner}/"
    names = {split: f"{split}-00000-of-00001.parquet" for split in ("train", "test")}
    remotes = tuple(Remote(n, url + n, f"sha256:{sha256[split]}" if sha256 else None) for split, n in names.items())
    places = (folder, f"{folder}/{inner}")
    return Source("Parquet", formats.parquet, places, ("train-*.parquet", "test-*.parquet"), remotes)


def _cifar(classes: int, md5: str, unpacked: str, *batches: str) -> tuple[Source, Source]:
    archive: dict[str, str | None] = {f"cifar-{classes}-python.tar.gz": md5}
    return (
        Source("original files", formats.cifar_batches, (unpacked, f"cifar{classes}/{unpacked}"), batches),
        _files("original files", formats.cifar_batches, ("", f"cifar{classes}"), TORONTO, archive),
    )


def _idx(folders: tuple[str, ...], url: str, *md5: str) -> Source:
    names = [f"{split}-{kind}-ubyte" for split in ("train", "t10k") for kind in ("images-idx3", "labels-idx1")]
    source = _files("IDX files", formats.idx, folders, url, {f"{n}.gz": m for n, m in zip(names, md5, strict=True)})
    return source._replace(patterns=tuple(f"{name}*" for name in names))


def _class_folders(*folders: str) -> Source:
    return Source("class folders", formats.class_folders, folders, ("*/",))


TORONTO = "https://www.cs.toronto.edu/~kriz/"
DRIVE = "https://drive.usercontent.google.com/download?export=download&confirm=t&id="
DIGITS = tuple("0123456789")
CIFAR10_CLASSES = ("airplane", "automobile", "bird", "cat", "deer", "dog", "frog", "horse", "ship", "truck")

# CIFAR-100's superclasses. We carry the names ourselves because mirrors misspell some.
_GROUPS = {
    "aquatic mammals": "beaver dolphin otter seal whale",
    "fish": "aquarium_fish flatfish ray shark trout",
    "flowers": "orchid poppy rose sunflower tulip",
    "food containers": "bottle bowl can cup plate",
    "fruit and vegetables": "apple mushroom orange pear sweet_pepper",
    "household electrical devices": "clock keyboard lamp telephone television",
    "household furniture": "bed chair couch table wardrobe",
    "insects": "bee beetle butterfly caterpillar cockroach",
    "large carnivores": "bear leopard lion tiger wolf",
    "large man-made outdoor things": "bridge castle house road skyscraper",
    "large natural outdoor scenes": "cloud forest mountain plain sea",
    "large omnivores and herbivores": "camel cattle chimpanzee elephant kangaroo",
    "medium-sized mammals": "fox porcupine possum raccoon skunk",
    "non-insect invertebrates": "crab lobster snail spider worm",
    "people": "baby boy girl man woman",
    "reptiles": "crocodile dinosaur lizard snake turtle",
    "small mammals": "hamster mouse rabbit shrew squirrel",
    "trees": "maple_tree oak_tree palm_tree pine_tree willow_tree",
    "vehicles 1": "bicycle bus motorcycle pickup_truck train",
    "vehicles 2": "lawn_mower rocket streetcar tank tractor",
}

CIFAR100_CLASSES = tuple(sorted(" ".join(_GROUPS.values()).split()))  # a label is the name's place in the alphabet
SUPERCLASSES = {group: [CIFAR100_CLASSES.index(name) for name in names.split()] for group, names in _GROUPS.items()}

CIFAR100 = DataSet(
    "CIFAR-100",
    Content((3, 32, 32), CIFAR100_CLASSES, (50000, 10000), brightness=121.9),
    (
        _hugging_face(
            "cifar100",
            "uoft-cs/cifar100",
            "cifar100",
            "aadb3af77e9048adbea6b47c21a81e47dd092ae5",
            train="694865d6b990e234804f01268586c41e88bcbbb75e20858432c05ad4081aca23",
            test="98776c529bb146a9c791229df74a5cf076be9b43d82dbbd334b6a7788d73dc68",
        ),
        *_cifar(100, "eb9058c3a382ffc7106e4002c42a8d85", "cifar-100-python", "train", "test"),
        _class_folders("cifar100"),
    ),
)

CIFAR10 = DataSet(
    "CIFAR-10",
    Content((3, 32, 32), CIFAR10_CLASSES, (50000, 10000), brightness=120.7),
    (
        _hugging_face("cifar10", "uoft-cs/cifar10", "plain_text", "0b2714987fa478483af9968de7c934580d0bb9a2"),
        *_cifar(10, "c58f30108f718f92721af3b95e74349a", "cifar-10-batches-py", "data_batch_?", "test_batch"),
        _class_folders("cifar10"),
    ),
)

MNIST = DataSet(
    "MNIST",
    Content((1, 28, 28), DIGITS, (60000, 10000), brightness=33.3),
    (
        _idx(
            ("MNIST/raw", "mnist"),
            "https://ossci-datasets.s3.amazonaws.com/mnist/",
            "f68b3c2dcbeaaa9fbdd348bbdeb94873",
            "d53e105ee54ea40749a09fcbcd1e9432",
            "9fb629c4189551a2d022fa330f9573f3",
            "ec29112dd5afa0611ce80d1b7f02629c",
        ),
        _hugging_face("mnist", "ylecun/mnist", "mnist"),
        _class_folders("mnist"),
    ),
)

FASHION_MNIST = DataSet(
    "Fashion-MNIST",
    Content((1, 28, 28), fashion.CLASS_NAMES, (60000, 10000), brightness=72.9),
    (
        _idx(
            ("FashionMNIST/raw", "fashion-mnist"),
            "http://fashion-mnist.s3-website.eu-central-1.amazonaws.com/",
            "8d4fb7e6c68d591d4c3dfef9ec88bf0d",
            "25c81989df183df01b3e8a0aad5dffbe",
            "bef4ecab320f06d8554ea6380940ec79",
            "bb300cfdad3c16e7a12a480ee83cd310",
        ),
        _hugging_face("fashion-mnist", "zalando-datasets/fashion_mnist", "fashion_mnist"),
        _class_folders("fashion-mnist"),
    ),
)

SVHN = DataSet(
    "SVHN",
    Content((3, 32, 32), DIGITS, (73257, 26032), brightness=115.1),
    (
        _hugging_face("svhn", "ufldl-stanford/svhn", "cropped_digits", "f9e1717d73324ebbc1ece84267ccd80d0aca0690"),
        _files(
            "original files",
            formats.svhn_matlab,
            ("", "svhn", "SVHN"),
            "http://ufldl.stanford.edu/housenumbers/",
            {
                "train_32x32.mat": "e26dedcc434d2e4c54c9b2d4a06d8373",
                "test_32x32.mat": "eb5a983be6a315427106f1b164d9cef3",
            },
        ),
        _class_folders("svhn"),
    ),
)

NOTMNIST = DataSet(
    "notMNIST",
    Content((1, 32, 32), tuple("ABCDEFGHIJ"), (16853, 1873), slack=10),
    (
        _files(
            "the papers' split",
            formats.notmnist_pickles,
            ("notmnist", ""),
            "https://github.com/nkundiushuti/notmnist_convert/raw/master/",
            {"notmnist.zip": None},
        ),
        _files(
            "original archive, not the papers' split",
            formats.notmnist_archive,
            ("notmnist", ""),
            "http://yaroslavvb.com/upload/notMNIST/",
            {"notMNIST_small.tar.gz": "c9890a473a9769fda4bdf314aaf500dd"},
        ),
        _class_folders("notmnist", "notMNIST_small")._replace(label="class folders, not the papers' split"),
    ),
)

MINI_IMAGENET = DataSet(
    "Mini-ImageNet",
    Content((3, 84, 84), tuple(f"class {label}" for label in range(100)), (50000, 10000)),
    (
        _files(
            "learn2learn's files, our own split",
            formats.few_shot_pickles,
            ("mini-imagenet", ""),
            "https://zenodo.org/record/7978538/files/",
            {f"mini-imagenet-cache-{part}.pkl": None for part in ("train", "validation", "test")},
        ),
        Source(
            "the split of Adversarial Continual Learning",
            formats.split_pickles,
            ("mini-imagenet", "miniimagenet"),
            ("train.pkl", "test.pkl"),
            (
                Remote("train.pkl", DRIVE + "1fm6TcKIwELbuoEOOdvxq72TtUlZlvGIm"),
                Remote("test.pkl", DRIVE + "1RA-MluRWM4fqxG9HQbQBBVVjDddYPCri"),
            ),
        ),
        Source(
            "Parquet, a substitute for the papers' images",
            formats.parquet,
            ("mini-imagenet", "mini-imagenet/data"),
            ("train-*.parquet", "validation-*.parquet"),
        ),
        _class_folders("mini-imagenet"),
    ),
)

DATA_SETS = (CIFAR100, MINI_IMAGENET, CIFAR10, MNIST, SVHN, FASHION_MNIST, NOTMNIST)
