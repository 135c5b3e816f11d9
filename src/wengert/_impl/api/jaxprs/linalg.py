"""JAX's factorisations, where their parameters or results differ from ours."""

from __future__ import annotations

from typing import Any

from wengert._impl.api.jaxprs.facades import Facade, Twin, presents, remembered
from wengert._impl.ops.linalg import eigen, householder, svd as singular, triangular

qr_p = Twin(householder.qr_p, hints={"use_magma": None})
eig_p = Twin(
    eigen.eig_p,
    hints={"implementation": None},
    renamed={
        "left": "compute_left_eigenvectors",
        "right": "compute_right_eigenvectors",
        "has_vector_derivatives": "enable_eigvec_derivs",
    },
)
schur_p = Twin(
    eigen.schur_p,
    hints={"sort_eig_vals": False, "select_callable": None},
    renamed={"compute_vectors": "compute_schur_vectors"},
    lower=eigen.schur,
)


def _eigh(x: Any, *, algorithm: Any = None, **params: Any) -> Any:
    return eigen.eigh(x, symmetrize_input=False, **params)


def _svd(x: Any, *, compute_uv: bool, **params: Any) -> list[Any]:
    result = singular.svd(x, compute_uv=compute_uv, **params)
    return [result[1], result[0], result[2]] if compute_uv else [result]


eigh_p = Facade("eigh", _eigh, multiple_results=True)
svd_p = Facade("svd", _svd, multiple_results=True)


@presents(eigen.eigh_p)
def _present_eigh(x: Any, *, lower: bool, compute_vectors: bool) -> list[Any]:
    vectors, values = eigh_p.bind(
        x, lower=lower, sort_eigenvalues=True, subset_by_index=None, algorithm=None
    )
    return [values, vectors] if compute_vectors else [values]


@presents(singular.svd_p)
def _present_svd(x: Any, *, by_qr: bool, **params: Any) -> list[Any]:
    algorithm = singular.SvdAlgorithm.QR if by_qr else None
    params["full_matrices"] |= not params["compute_uv"]  # JAX's default, where it has no meaning
    return svd_p.bind(x, **params, subset_by_index=None, algorithm=algorithm)


cholesky_update_p = Facade(
    "cholesky_update", remembered("cholesky_update", householder.cholesky_update)
)
symmetric_product_p = Facade(
    "symmetric_product", remembered("symmetric_product", triangular.symmetric_product)
)
