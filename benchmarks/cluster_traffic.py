"""The number of passes over the data, and the bytes that workers return, in a fit on Dask.

    python benchmarks/cluster_traffic.py [--rows 1000000 4000000 16000000]

The data has 30 float32 columns and 0.5% positives. Two local worker processes regenerate it in
each pass, so no disk is needed. Bytes are the pickled size of the workers' results, because
Dask's counters only estimate the size of Python objects.
"""

import argparse
import pickle
from collections import Counter

import dask.array as da
import numpy as np
from distributed import LocalCluster

import fdus
from fdus.data.cluster import connect
from fdus.data.inputs import open_source
from fdus.data.sources import Source

FEATURE_COUNT = 30
PARTITION_ROWS = 500_000


class CountingSource(Source):
    """A wrapper of `source` that counts passes, keyed by `needs_features`, and result bytes."""

    def __init__(self, source):
        self.source, self.pass_counts, self.result_bytes = source, Counter(), 0

    def map_blocks(self, func, n_jobs=1, needs_features=True):
        self.pass_counts[needs_features] += 1
        for result in self.source.map_blocks(func, n_jobs, needs_features):
            self.result_bytes += len(pickle.dumps(result, protocol=5))
            yield result


def generate_labels(block_id):
    return np.random.default_rng([0, block_id[0]]).random(PARTITION_ROWS) < 0.005


def generate_features(block_id):
    rng = np.random.default_rng([1, block_id[0]])
    X = rng.standard_normal((PARTITION_ROWS, FEATURE_COUNT), np.float32)
    X[generate_labels(block_id), :8] += 1
    return X


def make_source(n_partitions):
    # Labels are generated independently of features, so that aligning them transfers no data.
    chunks = (PARTITION_ROWS,) * n_partitions
    X = da.map_blocks(
        generate_features, chunks=(chunks, (FEATURE_COUNT,)), meta=np.empty((0, 0), np.float32)
    )
    y = da.map_blocks(generate_labels, chunks=(chunks,), meta=np.empty(0, bool))
    return CountingSource(open_source(X, y))


def main():
    parser = argparse.ArgumentParser(description=__doc__.partition("\n")[0])
    parser.add_argument("--rows", type=int, nargs="+", default=[1_000_000, 4_000_000, 16_000_000])
    partition_counts = [max(n_rows // PARTITION_ROWS, 1) for n_rows in parser.parse_args().rows]
    print("| Estimator | Rows | Data, MB | Label passes | Full passes | Sent, MB | Share |")
    print("| --- |" + " ---: |" * 6)
    with (
        LocalCluster(
            n_workers=2,
            threads_per_worker=1,
            host="127.0.0.1",
            dashboard_address=None,
            scheduler_kwargs={"dashboard": False, "dashboard_address": "127.0.0.1:0"},
        ) as cluster,
        connect(cluster),
    ):
        for estimator_type in (fdus.BoundaryClassifier, fdus.FDUSClassifier, fdus.WUCSampler):
            for n_partitions in partition_counts:
                source = make_source(n_partitions)
                estimator_type(random_state=0).fit(source)
                result_bytes, n_rows = source.result_bytes, n_partitions * PARTITION_ROWS
                data_bytes = 4 * FEATURE_COUNT * n_rows
                print(
                    f"| `{estimator_type.__name__}` | {n_rows:,} | {data_bytes / 1e6:,.0f} | "
                    f"{source.pass_counts[False]} | {source.pass_counts[True]} | "
                    f"{result_bytes / 1e6:.1f} | {result_bytes / data_bytes:.1%} |",
                    flush=True,
                )


if __name__ == "__main__":
    main()
