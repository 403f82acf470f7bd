"""What the shipped runs show in each figure, for the gallery. Read these again whenever the records change."""

FINDINGS: dict[tuple[str, str], str] = {}
