"""Parameters of any dtype, shape and sparsity in a model file."""

import json

import numpy as np
import pytest
import scipy.sparse

import mdistance as md
from mdistance.model.array_codec import ArrayWriter, decode_parameter, split_arrays
from mdistance.model.artifact import fit_artifact
from mdistance.model.serialization import read_artifact, write_artifact
from mdistance.rankers.parameters import UnindexedArray

MATRIX = np.array([[0, 1.5, 0], [2, 0, 3]], np.float32)
DENSE_ARRAYS = {
    "scalar": np.array(2.5),
    "non-finite": np.array([np.nan, -np.inf]),
    "three axes": np.arange(24, dtype=np.int16).reshape(2, 3, 4),
    "odd byte count": np.array([True, False, True]),
    "empty": np.empty((0, 3), np.float32),
    "column-major": np.asfortranarray(MATRIX),
    "complex": np.array([1 + 2j]),
    "strings": np.array(["é", "two"]),
    "events.index": np.array([2**63], np.uint64),
}


@pytest.fixture(scope="module")
def artifact():
    ratings = md.read_ratings([(1, 1, 5), (1, 2, 3), (2, 1, 4)])
    return fit_artifact(md.MF(sweeps=2), md.Popularity(), ratings, liked=None)


@pytest.fixture(params=["ranker", "algorithm"])
def save_and_load(request, artifact, tmp_path):
    """A function that returns parameters after a round trip through a model file."""
    path = tmp_path / "model"

    def save_as_ranker(parameters):
        wrapped_parameters = {name: UnindexedArray(value) for name, value in parameters.items()}
        write_artifact(path, artifact._replace(ranker_parameters=wrapped_parameters))
        return {name: parameter.values for name, parameter in read_artifact(path).ranker_parameters.items()}

    def save_as_algorithm(parameters):
        algorithm_parameters = artifact.algorithm_parameters._replace(plugin_parameters=parameters)
        write_artifact(path, artifact._replace(algorithm_parameters=algorithm_parameters))
        return read_artifact(path).algorithm_parameters.plugin_parameters

    return save_as_ranker if request.param == "ranker" else save_as_algorithm


def test_dense_arrays_keep_dtype_shape_and_values(save_and_load):
    loaded_arrays = save_and_load(DENSE_ARRAYS)
    assert loaded_arrays.keys() == DENSE_ARRAYS.keys()
    for name, expected in DENSE_ARRAYS.items():
        np.testing.assert_array_equal(loaded_arrays[name], expected, strict=True, err_msg=name)


@pytest.mark.parametrize("sparse_format", ["csr", "csc", "coo", "bsr", "dia", "dok", "lil"])
@pytest.mark.parametrize("class_suffix", ["array", "matrix"])
def test_sparse_array_keeps_class_and_values(save_and_load, sparse_format, class_suffix):
    sparse_class = getattr(scipy.sparse, f"{sparse_format}_{class_suffix}")
    loaded = save_and_load({"weights": sparse_class(MATRIX)})["weights"]
    assert type(loaded) is sparse_class
    np.testing.assert_array_equal(loaded.toarray(), MATRIX, strict=True)


def test_csr_array_keeps_order_of_entries(save_and_load):
    unsorted = scipy.sparse.csr_array(([1.0, 2.0], [2, 0], [0, 2]), shape=(1, 3))
    assert save_and_load({"weights": unsorted})["weights"].indices.tolist() == [2, 0]


@pytest.mark.parametrize("names", [(), ("ridge", "größe, two hops")])
def test_tuple_of_strings_is_restored(save_and_load, names):
    assert save_and_load({"feature_names": names}) == {"feature_names": names}


def test_object_array_is_rejected(save_and_load):
    with pytest.raises(md.SettingError, match="'lookup' has dtype object"):
        save_and_load({"lookup": np.array([{}])})


def encode_parameter(value):
    """Return the header entries, the bytes and the descriptor of one parameter."""
    writer = ArrayWriter()
    descriptor = writer.add_parameter("weights", value)
    header = json.loads(json.dumps(writer.build_header_entries()))
    return header, np.frombuffer(bytearray(b"".join(writer.iter_buffers())), np.uint8), descriptor


@pytest.mark.parametrize(
    ("sparse_format", "component_index", "values"),
    [
        pytest.param("csr", 1, [1, 0, 3], id="column too large"),
        pytest.param("csr", 1, [1, -1, 2], id="negative column"),
        pytest.param("csr", 1, [1.0, 0.0, 2.0], id="float columns"),
        pytest.param("csr", 2, [0, 1, 4], id="offset past the end"),
        pytest.param("csr", 2, [0, 9, 0], id="decreasing offsets"),
        pytest.param("coo", 1, [0, 1, 2], id="row too large"),
    ],
)
def test_decode_rejects_invalid_sparse_indices(sparse_format, component_index, values):
    header, data, descriptor = encode_parameter(scipy.sparse.csr_array(MATRIX).asformat(sparse_format))
    arrays = split_arrays(header, data)
    arrays[descriptor["arrays"][component_index]] = np.array(values)
    with pytest.raises(ValueError, match=r"ind|sparse"):
        decode_parameter(arrays, descriptor)


def test_split_arrays_rejects_object_dtype():
    header, data, descriptor = encode_parameter(np.zeros(1))
    header["dtypes"][descriptor["array"]] = "|O"
    with pytest.raises(ValueError, match="invalid dtype"):
        split_arrays(header, data)
