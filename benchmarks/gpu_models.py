"""Whole programs for a GPU, written once for `T`, which is PyTorch or ctensor. Each builder returns one step."""

from collections.abc import Callable
from typing import Any, NamedTuple

Step = Callable[[], Any]


class GPTShape(NamedTuple):
    vocabulary_size: int = 50304
    context_length: int = 1024
    width: int = 768
    head_count: int = 12
    layer_count: int = 12


def create_gpt(T: Any, shape: GPTShape) -> Any:
    nn, F, width = T.nn, T.nn.functional, shape.width

    class Block(nn.Module):
        def __init__(self) -> None:
            super().__init__()
            self.qkv = nn.Sequential(nn.LayerNorm(width), nn.Linear(width, 3 * width))
            self.merge = nn.Linear(width, width)
            self.mlp = nn.Sequential(
                nn.LayerNorm(width), nn.Linear(width, 4 * width), nn.GELU(), nn.Linear(4 * width, width)
            )

        def forward(self, x: Any, positions: Any, cache: Any, mask: Any) -> Any:
            chunks = self.qkv(x).chunk(3, -1)
            query, key, value = (chunk.unflatten(-1, (shape.head_count, -1)).transpose(1, 2) for chunk in chunks)
            if cache is not None:
                key, value = cache[0].index_copy_(2, positions, key), cache[1].index_copy_(2, positions, value)
            attended = F.scaled_dot_product_attention(query, key, value, mask, is_causal=cache is None)
            x = x + self.merge(attended.transpose(1, 2).flatten(2))
            return x + self.mlp(x)

    class GPT(nn.Module):
        def __init__(self) -> None:
            super().__init__()
            self.tokens = nn.Embedding(shape.vocabulary_size, width)
            self.positions = nn.Embedding(shape.context_length, width)
            self.blocks = nn.ModuleList(Block() for _ in range(shape.layer_count))
            self.head = nn.Sequential(nn.LayerNorm(width), nn.Linear(width, shape.vocabulary_size, bias=False))

        def forward(self, tokens: Any, position: Any = None, caches: Any = None) -> Any:
            """Return the logits of whole sequences, or, with `caches`, of the one token at `position`."""
            positions, mask = T.arange(shape.context_length, device=tokens.device), None
            if caches is not None:
                positions, mask = position, (positions <= position).view(1, 1, 1, -1)
            x = self.tokens(tokens) + self.positions(positions)
            for index, block in enumerate(self.blocks):
                x = block(x, positions, None if caches is None else caches[index], mask)
            return self.head(x)

    return GPT()


def create_training_step(
    T: Any, model: Any, inputs: Any, labels: Any, precision: str, capturable: bool, is_compiled: bool = False
) -> Step:
    """`precision` is the name of the parameters' dtype, or "autocast"."""
    is_autocast = precision == "autocast"
    model.to("cuda", T.float32 if is_autocast else getattr(T, precision))
    optimizer = T.optim.AdamW(model.parameters(), 1e-4, fused=True, capturable=capturable)
    if is_compiled:
        model = T.compile(model)

    def run_step() -> Any:
        optimizer.zero_grad()
        with T.autocast("cuda", T.bfloat16, enabled=is_autocast, cache_enabled=not capturable):
            loss = T.nn.functional.cross_entropy(model(inputs).flatten(0, -2), labels.flatten())
        loss.backward()
        T.nn.utils.clip_grad_norm_(model.parameters(), 1.0)
        optimizer.step()
        return loss.detach()

    return run_step


def create_gpt_training_step(
    T: Any, shape: GPTShape, batch_size: int, precision: str, capturable: bool = False, is_compiled: bool = False
) -> Step:
    tokens, labels = T.randint(shape.vocabulary_size, (2, batch_size, shape.context_length)).cuda()
    return create_training_step(T, create_gpt(T, shape), tokens, labels, precision, capturable, is_compiled)


def create_gpt_decoding_step(T: Any, shape: GPTShape, precision: str) -> Step:
    """Return a step that decodes one token in the middle of the context, greedily, and returns its logits."""
    dtype = getattr(T, precision)
    model = create_gpt(T, shape).to("cuda", dtype).eval()
    cache_shape = shape.layer_count, 2, 1, shape.head_count, shape.context_length, shape.width // shape.head_count
    caches = [list(pair) for pair in T.zeros(cache_shape, dtype=dtype, device="cuda")]
    token, position = T.tensor([[0]], device="cuda"), T.tensor([shape.context_length // 2], device="cuda")
    next_token = T.empty_like(token)

    @T.no_grad()
    def run_step() -> Any:
        logits = model(token, position, caches)
        T.argmax(logits, -1, out=next_token)
        return logits

    return run_step


def create_cnn_training_step(T: Any, batch_size: int, image_size: int, precision: str) -> Step:
    nn, layers = T.nn, []
    for in_channels, out_channels in ((3, 64), (64, 128), (128, 256), (256, 512)):
        for channel_count, stride in ((in_channels, 2), (out_channels, 1)):
            convolution = nn.Conv2d(channel_count, out_channels, 3, stride, 1, bias=False)
            layers += [convolution, nn.BatchNorm2d(out_channels), nn.ReLU()]
    model = nn.Sequential(*layers, nn.AdaptiveAvgPool2d(1), nn.Flatten(), nn.Linear(512, 100))
    images, labels = T.rand(batch_size, 3, image_size, image_size).cuda(), T.randint(100, (batch_size,)).cuda()
    return create_training_step(T, model, images, labels, precision, False)


def price_options(spot: Any, strike: Any, years: Any) -> Any:
    """Return the Black-Scholes price of calls, at an interest rate of 2% and a volatility of 30%."""
    deviation = 0.3 * years.sqrt()
    upper = ((spot / strike).log() + 0.065 * years) / deviation
    upper_probability, lower_probability = (0.5 + 0.5 * (x * 0.5**0.5).erf() for x in (upper, upper - deviation))
    return spot * upper_probability - strike * (-0.02 * years).exp() * lower_probability


def diffuse_heat(grid: Any) -> Any:
    neighbors = grid[2:, 1:-1] + grid[:-2, 1:-1] + grid[1:-1, 2:] + grid[1:-1, :-2]
    return grid[1:-1, 1:-1] + 0.2 * (neighbors - 4 * grid[1:-1, 1:-1])


def normalize_rms(x: Any, weight: Any) -> Any:
    """Return RMS normalization as Llama's models write it."""
    values = x.float()
    return weight * (values * (values.pow(2).mean(-1, keepdim=True) + 1e-6).rsqrt()).to(x.dtype)


def capture_step(T: Any, run_step: Step) -> Step:
    """Return a step that replays a CUDA graph of `run_step`."""
    stream, graph = T.cuda.Stream(), T.cuda.CUDAGraph()
    stream.wait_stream(T.cuda.current_stream())
    with T.cuda.stream(stream):
        run_step()  # creates the optimizer's state
    T.cuda.current_stream().wait_stream(stream)
    with T.cuda.graph(graph):
        result = run_step()

    def replay_graph() -> Any:
        graph.replay()
        return result

    replay_graph.captured_step = run_step  # type: ignore[attr-defined]  # PyTorch's graph does not own the model
    return replay_graph
