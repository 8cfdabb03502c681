"""A sample call of every NumPy function that dispatches on its arguments.

The operands are those of `create_operands`. Each call is evaluated in NumPy's namespace.
"""

import io

import numpy as np


def split_calls(text):
    return [call.strip() for line in text.strip().splitlines() for call in line.split(";")]


def create_operands():
    rng = np.random.default_rng(0)
    x, y = rng.uniform(1, 2, (2, 3, 3))
    return {
        "x": x @ x.T + np.eye(3),  # symmetric and positive definite
        "y": y,
        "c": rng.uniform(1, 2, (2, 2, 2)),
        "u": rng.uniform(1, 2, 3),
        "v": np.sort(rng.uniform(1, 2, 3)),
        "z": rng.uniform(1, 2, 3) + 1j,
        "s": np.array(1.5),
        "r": np.array(2.5),
        "i": np.array([1, 0, 1]),
        "j": np.array([[2, 0, 1]]),
        "b": np.array([5, 200], np.uint8),
        "m": np.array([True, False, True]),
    }


NAMESPACE = vars(np) | {"linalg": np.linalg, "fft": np.fft, "polynomial": np.polynomial, "BytesIO": io.BytesIO}

CALLS = split_calls("""
    all(x); all(x, 0); allclose(x, y); amax(x); amin(x, 0); angle(z); angle(u, deg=True); any(x); append(u, v)
    apply_along_axis(sort, 0, y); apply_along_axis(lambda row: row.std(), 0, y); apply_over_axes(sum, c, [0])
    apply_over_axes(median, c, [0]); argmax(x); argmax(x, 0); argmin(x); argmin(x, 1, keepdims=True); argpartition(u, 1)
    argsort(y); argsort(u, kind='stable'); argwhere(m); around(x, 1); array2string(x); array_equal(x, y)
    array_equiv(x, y); array_repr(x); array_split(u, 2); array_str(x); astype(x, float32); atleast_1d(u); atleast_1d(s)
    atleast_2d(u, v); atleast_3d(x); average(x); average(x, 0, u); average(x, 0, returned=True); bincount(i, u)
    block([[x, y]]); broadcast_arrays(x, u); broadcast_to(u, (2, 3)); can_cast(x, float32); choose(i, [u, v])
    clip(x, 1, 8); clip(x, u, 8); clip(a=x, a_min=None, a_max=y); column_stack([u, v]); common_type(x)
    compress(m, x, 0); concat([u, v]); concatenate([x, y], 1); concatenate(x); convolve(u, v); copy(x); copy(s)
    copyto(x, y); corrcoef(u, v); correlate(u, v); count_nonzero(m); count_nonzero(x, 0); cov(y); cross(u, v)
    cumprod(u); cumprod(x, 0); cumsum(x); cumsum(x, 0); cumulative_prod(u); cumulative_sum(u)
    cumulative_sum(u, include_initial=True); delete(x, 1, 0); delete(u, i); delete(arr=u, obj=slice(1)); diag(u)
    diag(x); diag_indices_from(x); diagflat(u); diagonal(x); diff(u); diff(u, 0); diff(u, prepend=v); digitize(u, v)
    dot(x, y); dot(u, v); dsplit(c, 2); dstack([x, y]); ediff1d(u); ediff1d(u, to_end=v); einsum('ij,jk', x, y)
    einsum('ii', x); einsum('ij->ji', y); einsum_path('ij,jk', x, y); empty_like(x)[:0]; expand_dims(u, 0)
    extract(m, u); fill_diagonal(x, s); fix(x); flatnonzero(m); flip(y); flip(y, 0); fliplr(y); flipud(y)
    full_like(x, s); geomspace(s, r, 3); gradient(x); gradient(u, v); histogram(x, 3); histogram(u, v)
    histogram2d(u, v, 2); histogram_bin_edges(x); histogramdd(x, 2); hsplit(x, 3); hstack([u, v]); i0(u); imag(z)
    imag(u); inner(u, v); insert(u, 1, v); insert(u, i, 0); interp(u, v, v); interp(s, v, u); intersect1d(u, v)
    isclose(x, y); isclose(s, r); iscomplex(z); iscomplex(u); iscomplexobj(z); isin(u, v); isneginf(u); isposinf(u)
    isreal(z); isreal(u); isrealobj(u); ix_(i, m); kron(x, y); lexsort((u, v)); lexsort(y); linspace(s, r, 3)
    linspace(u, v, 3, retstep=True); logspace(s, r, 3); matrix_transpose(y); max(x); max(x, 0); may_share_memory(x, y)
    mean(x); mean(x, 0); median(x); median(x, 0); meshgrid(u, v); min(x); min_scalar_type(s); moveaxis(c, 0, 2)
    nan_to_num(x); nan_to_num(s); nan_to_num(x, copy=False); nanargmax(x); nanargmin(x, 0); nancumprod(u); nancumsum(u)
    nanmax(x); nanmax(x, 0); nanmean(x); nanmean(i); nanmedian(x, 0); nanmin(x); nanpercentile(x, u); nanprod(x)
    nanquantile(x, 0.5); nanstd(x); nansum(x, 0); nanvar(x); ndim(x); nonzero(m); ones_like(x); outer(u, v); packbits(m)
    pad(x, 1); partition(u, 1); percentile(x, u); permute_dims(y, (1, 0)); piecewise(u, [m], [1, 2]); place(u, m, v)
    poly(u); polyadd(u, v); polyder(u); polydiv(u, v); polyfit(u, v, 1); polyint(u); polymul(u, v); polysub(u, v)
    polyval(u, v); prod(x); ptp(x); ptp(x, 0); put(u, i, v); put_along_axis(x, j, 0, 0); putmask(u, m, v)
    quantile(x, 0.5); ravel(y); ravel_multi_index((i, i), (2, 2)); real(z); real(u); real_if_close(z); repeat(u, 2)
    repeat(x, i, 0); reshape(y, -1); reshape(y, (9, 1), order='F'); resize(u, (2, 2)); result_type(x, i); roll(y, 1)
    roll(y, 1, 0); rollaxis(c, 2); roots(u); rot90(y); rot90(y, 0); round(x); round(x, 1); save(BytesIO(), x)
    savetxt(BytesIO(), x); savez(BytesIO(), x); savez_compressed(BytesIO(), key=x); searchsorted(v, u)
    searchsorted(v, 1.5); select([m], [u]); setdiff1d(u, v); setxor1d(u, v); shape(x); shares_memory(x, y); sinc(u)
    size(x); size(x, 0); sort(y); sort(y, None); sort_complex(z); split(u, 3); split(x, [1], 1); squeeze(j)
    squeeze(j, 0); stack([u, v]); stack([s, r]); std(x); sum(x); sum(x, 0); sum(u, where=m); swapaxes(c, 0, 1)
    take(x, i); take(x, i, 0); take(u, 1); tensordot(x, y); tensordot(x, y, 1); tile(u, 2); trace(x)
    transpose(y); transpose(c, (2, 0, 1)); trapezoid(u, v); trapezoid(x); tril(x); tril_indices_from(x); trim_zeros(i)
    triu(x); triu_indices_from(x); union1d(u, v); unique(i); unique(i, return_counts=True); unique(x, axis=0)
    unique_all(i); unique_counts(i); unique_inverse(i); unique_values(i); unpackbits(b); unravel_index(i, (2, 2))
    unstack(x); unwrap(u); vander(u); var(x, 0); vdot(u, v); vsplit(x, 3); vstack([u, v]); where(m); where(m, u, v)
    where(True, s, r); zeros_like(x); zeros_like(s)
    linalg.cholesky(x); linalg.cond(x); linalg.cond(x, 1); linalg.cross(u, v); linalg.det(x); linalg.diagonal(x)
    linalg.eig(x); linalg.eigh(x); linalg.eigvals(x); linalg.eigvalsh(x); linalg.inv(x); linalg.lstsq(x, u)
    linalg.matmul(x, y); linalg.matrix_norm(x); linalg.matrix_power(x, 2); linalg.matrix_rank(x)
    linalg.matrix_transpose(y); linalg.multi_dot([x, y, x]); linalg.norm(x); linalg.norm(x, axis=0); linalg.outer(u, v)
    linalg.pinv(y); linalg.qr(y); linalg.qr(y, 'r'); linalg.qr(y, 'raw'); linalg.slogdet(x); linalg.solve(x, u)
    linalg.svd(y); linalg.svd(y, compute_uv=False); linalg.svd(x, hermitian=True); linalg.svdvals(y)
    linalg.tensordot(x, y); linalg.tensorinv(x, 1); linalg.tensorsolve(x, u); linalg.trace(x); linalg.vecdot(x, y)
    linalg.vector_norm(x)
    fft.fft(u); fft.fft2(x); fft.fftn(x); fft.fftshift(u); fft.hfft(z); fft.ifft(z); fft.ifft2(x); fft.ifftn(x)
    fft.ifftshift(u); fft.ihfft(u); fft.irfft(z); fft.irfft2(x); fft.irfftn(x); fft.rfft(u); fft.rfft2(x); fft.rfftn(x)
    emath.arccos(u); emath.arcsin(u); emath.arctanh(u); emath.log(u); emath.log10(u); emath.log2(u); emath.logn(s, u)
    emath.power(u, v); emath.sqrt(u); lib.stride_tricks.sliding_window_view(u, 2)
    minmax(x); top_k(x, 2); polynomial.polynomial.polyvalnd((u, v), x)
    polynomial.polynomial.polygrid2d(u, v, x); polynomial.polynomial.polyval2d(u, v, x)
    einsum('ij,jk', x, y, optimize=True); logspace(0, 1, 3, base=s); quantile(x, s / 2); linalg.matrix_power(x, 1)
    histogramdd(x[:, :2], [[0, 9], [0, 9]]); histogramdd([u, v], 2); trim_zeros(u); fix(s); isposinf(s); ediff1d(u, 1)
    in1d(u, v); take_along_axis(x, asarray(j), 0); take_along_axis(asarray(x), j, 0)
    asarray(u); array([u, v]); asarray([1.0], like=u); ones(2, like=u)
    exp(u); exp(s); add(u, v); divide(i, j); maximum(u, float64(1.5)); divmod(u, v); matmul(x, u); cbrt(u)
    add(u, 1, out=v); add.reduce(x); add.reduce(u); subtract.reduce(x); add.accumulate(u); maximum.accumulate(u)
    add.reduceat(u, i); add.outer(u, v); hypot.outer(u, v); add.at(u, i, v)
""")
