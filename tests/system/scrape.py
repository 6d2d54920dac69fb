"""Reads a node's metrics."""

from __future__ import annotations

import re

from cluster import Cluster, wait_until

SAMPLE = re.compile(r"^(\w+)(\{.*\})? (\S+)$", re.MULTILINE)


class Scrape:
    def __init__(self, cluster: Cluster, node: str | None = None) -> None:
        def whole() -> str:
            text = cluster.api("GET", "/metrics", node=node, token="").body.decode()
            return text if "\npontoon_store_disk_free_bytes " in text else ""
        self.text = wait_until(whole, "the first census")
        self.samples = [(name, labels, float(value))
                        for name, labels, value in SAMPLE.findall(self.text)]
        self.names = {name for name, _, _ in self.samples}

    def __call__(self, name: str, **labels: str) -> float:
        """The sum of the samples of pontoon_NAME that have these labels."""
        return sum(value for found, text, value in self.samples if found == f"pontoon_{name}"
                   and all(f'{key}="{wanted}"' in text for key, wanted in labels.items()))
