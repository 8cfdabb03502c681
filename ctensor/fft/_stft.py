"""The short-time Fourier transform and its inverse. Loaded on first use."""

import warnings

from ctensor._core import Tensor
from ctensor._ops.nn.padding import pad_tensor
from ctensor._runtime.autograd_graph import Derivative
from ctensor._runtime.registry import op
from ctensor.fft._cpu_transform import transform_on_cpu
from ctensor.fft._primitive import check_window_envelope
from ctensor.fft._transforms import fft, ifft, irfft, rfft

_OVERLAP_ADD = Derivative(
    "overlap_add",
    "frames hop_size",
    frames=lambda grad, frames_shape, hop_size: grad.unfold(-1, frames_shape[-1], hop_size),
)


def _parse_framing(
    input: Tensor, n_fft: int, hop_length: int | None, win_length: int | None, window: Tensor | None
) -> tuple[int, Tensor]:
    """Return the hop size, and the window zero-padded to `n_fft` samples."""
    hop_size = n_fft // 4 if hop_length is None else hop_length
    window_size = n_fft if win_length is None else win_length
    if hop_size <= 0 or not 0 < window_size <= n_fft:
        raise RuntimeError(
            f"hop_length must be positive and win_length in [1, {n_fft}], but got {hop_size} and {window_size}"
        )
    if window is None:
        window = input.new_ones(window_size, dtype=input.dtype.to_real())
    if window.shape != (window_size,):
        raise RuntimeError(f"window must have shape [{window_size}], but got {list(window.shape)}")
    left_padding = (n_fft - window_size) // 2
    right_padding = n_fft - window_size - left_padding
    return hop_size, pad_tensor(window, (left_padding, right_padding)) if right_padding else window


def _can_fuse_window(frames: Tensor, window: Tensor) -> bool:
    """Return whether the CPU's kernel can multiply the real `frames` by `window` as it loads them."""
    if not (frames.is_cpu and window.is_cpu and frames.dtype is window.dtype and frames.itemsize >= 4):
        return False
    return not (frames.requires_grad or window.requires_grad)


def _overlap_add(frames: Tensor, hop_size: int) -> Tensor:
    """Sum the rows of `frames`, each shifted by `hop_size` from the one before. This is the adjoint of `unfold`."""
    *batch_shape, frame_count, frame_size = frames.shape
    signal = frames.new_zeros(*batch_shape, frame_size + hop_size * (frame_count - 1))
    targets = signal.unfold(-1, frame_size, hop_size)
    for start in range(0, frame_size, hop_size):  # within `hop_size` columns, the rows of `targets` are disjoint
        targets[..., start : start + hop_size].add_(frames.detach()[..., start : start + hop_size])
    return _OVERLAP_ADD.record(signal, frames, hop_size)


@op(autocast={"cpu": "float32"})
def stft(
    input: Tensor,
    n_fft: int,
    hop_length: int | None = None,
    win_length: int | None = None,
    window: Tensor | None = None,
    center: bool = True,
    pad_mode: str = "reflect",
    normalized: bool = False,
    onesided: bool | None = None,
    return_complex: bool | None = None,
) -> Tensor:
    """Return the short-time Fourier transform, of shape [..., frequencies, frames].

    Frames of `n_fft` samples start every `hop_length` (default `n_fft // 4`) samples, and are multiplied by `window`,
    zero-padded from `win_length`. `center` pads the signal by `n_fft // 2` at both ends with `pad_mode`. `normalized`
    divides by `sqrt(n_fft)`. `onesided`, the default for real input, omits the negative frequencies. With
    `return_complex=False`, a last dimension of size 2 holds the real and imaginary parts.
    """
    if input.ndim not in (1, 2) or input.dtype.kind not in "fc":
        raise RuntimeError(
            f"input must be 1-D or 2-D, and floating-point or complex, but got {input.dtype} {list(input.shape)}"
        )
    hop_size, padded_window = _parse_framing(input, n_fft, hop_length, win_length, window)
    is_complex = input.is_complex() or padded_window.is_complex()
    if is_complex and onesided:
        raise RuntimeError("onesided must be False or None for a complex input or window, but got True")
    if return_complex is None and not is_complex:
        raise RuntimeError("return_complex must be True or False for a real input, but got None")
    signal = pad_tensor(input[None], (n_fft // 2, n_fft // 2), pad_mode)[0] if center else input
    frames, norm = signal.unfold(-1, n_fft, hop_size), "ortho" if normalized else "backward"
    is_onesided = not is_complex and onesided is not False
    if not is_complex and _can_fuse_window(frames, padded_window):
        routine = "rfft" if is_onesided else "fft"
        spectra = transform_on_cpu(frames, routine, [n_fft], [input.ndim], norm, padded_window.contiguous()).mT
    else:
        spectra = (rfft if is_onesided else fft)(frames * padded_window, norm=norm).mT
    return spectra._as_real() if return_complex is False else spectra


@op()
def istft(
    input: Tensor,
    n_fft: int,
    hop_length: int | None = None,
    win_length: int | None = None,
    window: Tensor | None = None,
    center: bool = True,
    normalized: bool = False,
    onesided: bool | None = None,
    length: int | None = None,
    return_complex: bool = False,
) -> Tensor:
    """Return the least-squares inverse of `stft`, whose parameters these are.

    `input` is complex, of shape [..., frequencies, frames]. The signal is truncated or zero-padded to `length` samples,
    and is real unless `return_complex` is True. Every sample must lie under a nonzero part of some frame's window.
    """
    if input.ndim not in (2, 3) or not input.is_complex() or not input.numel():
        raise RuntimeError(f"input must be 2-D or 3-D, complex and nonempty, but got {input.dtype} {list(input.shape)}")
    hop_size, window = _parse_framing(input, n_fft, hop_length, win_length, window)
    if hop_size > (window_size := win_length or n_fft):
        raise RuntimeError(f"hop_length must be at most win_length={window_size}, but got {hop_size}")
    onesided = input.size(-2) != n_fft if onesided is None else onesided
    if input.size(-2) != (frequency_count := n_fft // 2 + 1 if onesided else n_fft):
        raise RuntimeError(f"input must have {frequency_count} frequencies for n_fft={n_fft}, but got {input.size(-2)}")
    if onesided if return_complex else window.is_complex():
        raise RuntimeError(
            f"return_complex must be False for one-sided input and True for a complex window, but got {return_complex}"
        )
    frames = (ifft if return_complex else irfft)(input.mT, n_fft, norm="ortho" if normalized else None)
    start = n_fft // 2 if center else 0
    samples = slice(start, (-start or None) if length is None else start + length)
    envelope = _overlap_add(window.square().expand(input.size(-1), -1), hop_size)[samples]
    minimum = envelope.detach().abs().min()
    if not minimum.is_cpu:
        check_window_envelope(minimum < 1e-11)
    elif minimum.item() < 1e-11:
        raise RuntimeError(f"the window overlap add min must be at least 1e-11, but got {minimum.item()}")
    signal = _overlap_add(frames * window, hop_size)[..., samples] / envelope
    if length is None or length <= len(envelope):
        return signal
    warnings.warn(f"length={length} exceeds the signal's {len(envelope)} samples, so zeros follow them", stacklevel=2)
    return pad_tensor(signal, (0, length - len(envelope)))
