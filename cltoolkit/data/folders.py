"""Reading the files of a folder's classes."""

import warnings
from collections.abc import Sequence

import numpy as np

from cltoolkit.data.classes import some
from cltoolkit.data.depth import Survey
from cltoolkit.data.labelled import Labelled
from cltoolkit.data.layout import Listing
from cltoolkit.data.pixels import Size, opened, read_image, to_array
from cltoolkit.progress import progress


def read_classes(
    listings: Sequence[Listing], names: Sequence[str], size: Size, channels: int = 3, survey: Survey | None = None
) -> list[Labelled]:
    """Decode the classes in `names`, labelled by their place there. Unreadable files are counted in one warning."""
    splits, skipped, survey, deep, cut = [], [], survey or Survey(), [], []
    for listing in listings:
        files = [(path, label) for label, name in enumerate(names) for path in listing[name]]
        images = np.empty((len(files), channels, *size), dtype=np.uint8)
        labels: list[int] = []
        reasons = {}
        for path, label in progress("Reading images", files):
            row = images[len(labels)]
            try:
                with opened(path, size) as picture:
                    loses_bits = ";16" in str(picture.tile)  # Pillow reads only the top 8 bits of 16-bit colour
                    if survey.is_deep(picture):
                        deep.append((path, row))
                    else:
                        row[:] = to_array(picture, size, channels)
                        cut += [row.max()] * loses_bits
                labels.append(label)
            except Exception as error:  # Pillow's decoders share no type of error
                reasons[label] = f"{path}: {str(error).rstrip('.')}"
                skipped.append(f"{path.parent.name}/{path.name}" + " (NaN)" * ("NaN" in str(error)))
        if lost := sorted(set(range(len(names))) - set(labels)):
            raise ValueError(
                f"No file of class {some([names[label] for label in lost])} is a readable image ({reasons[lost[0]]}). "
                "Convert the files to PNG or JPEG. For other formats or more channels, load them and call from_arrays."
            )
        splits.append(Labelled(images[: len(labels)], np.array(labels, dtype=np.int64)))
    scales = survey.scales()
    for path, row in progress("Scaling to 8 bits", deep):
        row[:] = read_image(path, size, channels, scales)
    if cut and max(cut) < 80:
        warnings.warn(
            f"Only the top 8 bits of 16-bit colour files can be read, and these leave {max(cut) + 1} levels of 256. "
            "To keep 12-bit detail, load the files with another reader, and call from_arrays.",
            stacklevel=3,
        )
    if skipped:
        warnings.warn(
            f"Skipped {len(skipped)} file(s) that could not be read as images: {some(skipped)}.", stacklevel=3
        )
    return splits
