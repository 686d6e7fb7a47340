import os

import dask
import dask.array as da
import numpy as np
import pytest
import scipy.sparse
from distributed import Client, LocalCluster
from hypothesis import given, settings
from hypothesis import strategies as st
from operands import as_dense, random_csr, values

import tilewise.dask

WORKER_MEMORY = 500 * 10**6


@settings(max_examples=60)
@given(st.data(), st.sampled_from([(7, 9), (9,)]), st.sampled_from([(9, 5), (9,)]))
def test_chunked_products_equal_whole_ones(data, a_shape, b_shape):
    rng, hosts, chunked = np.random.default_rng(0), [], []
    for shape in (a_shape, b_shape):
        dtype = np.dtype(data.draw(st.sampled_from(["?", "i1", "f4", "c16"])))
        hosts.append(values(rng, shape, dtype))
        x = da.from_array(hosts[-1], [data.draw(st.integers(2, 9)) for _ in shape])
        is_sparse = len(shape) == 2 and data.draw(st.booleans())
        chunked.append(x.map_blocks(scipy.sparse.csr_array) if is_sparse else x)
    found = tilewise.dask.matmul(*chunked).compute(scheduler="synchronous")
    assert scipy.sparse.issparse(found) == all(
        scipy.sparse.issparse(x._meta) for x in chunked
    )
    np.testing.assert_array_equal(as_dense(found), hosts[0] @ hosts[1], strict=True)


@pytest.mark.parametrize("x", [np.int8([8, 8, 8]), np.int64([2**31, 2**31])])
def test_a_sum_of_chunks_that_overflows_is_an_error(x):
    with pytest.raises(OverflowError):
        tilewise.dask.matmul(da.from_array(x, 1), da.from_array(x, 1)).compute()


@pytest.fixture
def client(tmp_path):
    options = {
        "dashboard_address": None,
        "host": "127.0.0.1",
        "local_directory": str(tmp_path),
    }
    with (
        LocalCluster(
            n_workers=2, threads_per_worker=1, memory_limit=WORKER_MEMORY, **options
        ) as it,
        Client(it) as client,
    ):
        yield client


def test_a_matrix_larger_than_a_worker_survives_the_death_of_one(client, tmp_path):
    side, count, grave = 5000, 8, tmp_path / "killed"
    pattern = random_csr(side, side, 0.04)
    assert count**2 * pattern.data.nbytes > WORKER_MEMORY

    def chunk(pattern, row, column):
        if (row, column) == (count // 2, count // 2) and not grave.exists():
            grave.touch()
            os._exit(1)
        return pattern * float(row + 2 * column)

    shared, meta = (
        dask.delayed(random_csr)(side, side, 0.04),
        scipy.sparse.csr_array((0, 0)),
    )
    blocks = [
        [
            da.from_delayed(
                dask.delayed(chunk)(shared, row, column), (side, side), meta=meta
            )
            for column in range(count)
        ]
        for row in range(count)
    ]
    x = np.random.default_rng(0).random((count * side, 2))
    found = tilewise.dask.matmul(
        da.block(blocks), da.from_array(x, (side, 2))
    ).compute()

    assert grave.exists()
    terms = [pattern @ part for part in np.split(x, count)]
    expected = [
        sum((row + 2 * k) * terms[k] for k in range(count)) for row in range(count)
    ]
    np.testing.assert_allclose(found, np.vstack(expected))
