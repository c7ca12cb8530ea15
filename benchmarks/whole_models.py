"""Published models under `torch.compile`, beside eager PyTorch and Inductor, and GPT-2 in NumPy."""

from race import THREADS, Table, record  # isort: skip

import sys
import warnings
from pathlib import Path

import numpy as np
import torch
from clock import seconds

sys.path.insert(0, str(Path(__file__).parents[1] / "examples"))
TEXT_MODELS = {
    "distilbert/distilgpt2": "AutoModelForCausalLM",
    "sentence-transformers/all-MiniLM-L6-v2": "AutoModel",
}


def published():
    """Each model's name, the model, and a function from a batch size to its keyword arguments."""
    import transformers

    for name, kind in TEXT_MODELS.items():
        model, options = getattr(transformers, kind).from_pretrained(name), {"use_cache": False}
        yield (
            Path(name).name,
            model,
            lambda batch: {"input_ids": torch.randint(1000, (batch, 128)), **options},
        )
    model = transformers.AutoModelForImageClassification.from_pretrained("microsoft/resnet-50")
    yield "resnet-50", model, lambda batch: {"pixel_values": torch.randn(batch, 3, 224, 224)}


def inference(model, inputs):
    return torch.no_grad()(lambda: model(**inputs)[0])


def training_step(model, inputs):
    def step():
        model.zero_grad()
        model(**inputs)[0].square().mean().backward()

    return step


def models():
    warnings.simplefilter("ignore")
    serving, training = (
        Table("Models under torch.compile, inference"),
        Table("Models under torch.compile, training step"),
    )
    first = Table("Models under torch.compile, first call")
    for name, model, inputs in published():
        for table, make, batch, freezes in (
            (serving, inference, 1, True),
            (training, training_step, 4, False),
        ):
            torch._dynamo.reset()
            model.train(not freezes)
            given = inputs(batch)
            ours = torch.compile(model, backend="actc", options={"fallback": False, "freeze": freezes})
            contestants = {"actc": ours, "PyTorch": model, "Inductor": torch.compile(model)}
            runs = {who: make(contestant, given) for who, contestant in contestants.items()}
            with torch._inductor.config.patch(freezing=freezes):
                times = {who: seconds(runs[who]) for who in ("actc", "Inductor")}
                if freezes:
                    expected = runs["PyTorch"]()
                    assert (runs["actc"]() - expected).abs().max() <= 1e-4 * expected.abs().max()
                table.race(f"{name}, batch {batch}", runs, rounds=11 if freezes else 3)
            record(first, f"{name}, {'inference' if freezes else 'training'}", times)
    # On two threads the caches are those that the run on one has filled.
    return [serving, training, *[first] * (THREADS == 1)]


def decoding():
    import gpt2
    import transformers

    warnings.simplefilter("ignore")  # Four models in one kernel are many traces.

    table, count, prompt = (
        Table("GPT-2 in NumPy, 32 tokens after 8"),
        32,
        [32, 17050, 4962, 257, 1430, 656, 257, 900],
    )
    for name in ("distilbert/distilgpt2", "openai-community/gpt2"):
        model = transformers.AutoModelForCausalLM.from_pretrained(name).eval()
        options = {"max_new_tokens": count, "min_new_tokens": count, "do_sample": False, "pad_token_id": 0}

        def in_torch():
            return model.generate(torch.tensor([prompt]), **options)[0, len(prompt) :].tolist()

        for dtype in (np.float32, np.float16):
            params, heads = gpt2.load(gpt2.folder_of(name), dtype)
            runs = {"actc": lambda: gpt2.generate(params, heads, prompt, count), "PyTorch": in_torch}
            assert runs["actc"]() == in_torch()
            table.race(f"{Path(name).name}, {dtype.__name__} weights", runs, rounds=3)
    return [table]


WORKLOADS = [models, decoding]
