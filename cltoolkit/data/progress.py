"""The progress bar for reading and downloading."""

import sys
from typing import Any

from tqdm import tqdm  # plain text: a saved notebook keeps a closed widget as an error message


def progress(title: str, items: Any = None, **options: Any) -> Any:
    """Appears after two seconds, in a notebook or a terminal, and is wiped when done."""
    return tqdm(items, title, delay=2, leave=False, disable=False if "ipykernel" in sys.modules else None, **options)
