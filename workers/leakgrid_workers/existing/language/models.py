"""Finding a language model, its base and its tokenizer, given as objects, folders or names. No model's code is run."""

import os
from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager, contextmanager, nullcontext, suppress
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
import torch

from leakgrid_workers.base.errors import InputError
from leakgrid_workers.existing.in_memory import blaming
from leakgrid_workers.existing.language.request import is_place
from leakgrid_workers.outputs.modules import language_model_in

try:
    import peft
    import transformers
    from peft.tuners.tuners_utils import BaseTunerLayer
    from peft.utils.other import AuxiliaryTrainingWrapper
except ImportError as missing:
    raise InputError(
        f"A language model needs {missing.name}. Install leakgrid with its extra: leakgrid[text]."
    ) from None

_SAFELY: dict[str, Any] = {"trust_remote_code": False}
_SHAPE = ("model_type", "hidden_size", "num_hidden_layers")


@dataclass(frozen=True)
class Reader:
    """A model, and the state that it must be in while it reads."""

    name: str
    module: Any
    state: Callable[[], AbstractContextManager[Any]] = nullcontext

    @property
    def config(self) -> Any:
        return self.module.config.get_text_config()

    @property
    def vocabulary(self) -> int:
        return self.config.vocab_size

    @property
    def device(self) -> torch.device:
        """With its layers spread over several, the first, which takes the input."""
        return next((each.device for each in self.module.parameters() if not each.is_meta), torch.device("cpu"))

    def sampled_weights(self) -> Iterator[torch.Tensor]:
        for each in self.module.parameters():
            if not each.is_meta:
                yield each.detach().flatten()[:: each.numel() // 65_537 + 1].float().cpu()


@dataclass(frozen=True)
class Models:
    model: Reader
    base: Reader | None
    tokenizer: Any
    longest: int | None
    """Where the user's tokenizer cuts a text."""

    @property
    def differ_only_in_precision(self) -> bool:
        if not self.base or self.base.module.dtype == self.model.module.dtype:
            return False
        pairs = zip(self.model.sampled_weights(), self.base.sampled_weights(), strict=False)
        return all(own.shape == theirs.shape and own.allclose(theirs, rtol=2**-7, atol=1e-6) for own, theirs in pairs)

    @property
    def differ_in_shape(self) -> bool:
        both = (self.model, self.base or self.model)
        return len({tuple(getattr(each.config, name, None) for name in _SHAPE) for each in both}) > 1


def load_models(model: Any, base: Any, tokenizer: Any) -> Models:
    with _quietly():
        tokenizer = tokenizer or getattr(model, "tokenizer", None)  # as a pipeline has
        module, sources = _module("model", model, base), [model, base]
        reader = _base_of(module, model, base)
        sources += [getattr(each, "name_or_path", None) for each in (module, reader and reader.module)]
        settings = tokenizer.keywords if isinstance(tokenizer, partial) else {}
        if unknown := settings.keys() - {"max_length", "truncation", "padding", "return_tensors"}:
            raise InputError(f"The tokenizer's {min(unknown)} can't be applied. Give the texts as their input_ids.")
        found = _tokenizer(tokenizer.func if isinstance(tokenizer, partial) else tokenizer, sources)
    is_cut = settings.get("truncation", "max_length" in settings and not settings.get("padding"))
    longest = settings.get("max_length") or found.model_max_length if is_cut else None
    return Models(Reader("the model", module), reader, found, longest)


def check_tokens(models: Models, ids: np.ndarray) -> None:
    """Refuse tokens that the model lacks, and a base to which they mean something else."""
    used = np.unique(ids).tolist()
    if used[0] < 0 or used[-1] >= models.model.vocabulary:
        raise InputError(
            f"The texts have tokens from {used[0]:,} to {used[-1]:,}, and the model knows {models.model.vocabulary:,}. "
            "Give the tokenizer that it was trained with."
        )
    used = [each for each in used if each not in models.tokenizer.added_tokens_decoder]  # as fine-tuning often adds
    if not (models.base and used):
        return
    with _quietly():
        theirs = _stored_tokenizer(models.base.module.name_or_path, local_files_only=True) or models.tokenizer
    names = (each.convert_ids_to_tokens(used) for each in (models.tokenizer, theirs))
    if used[-1] >= models.base.vocabulary or next(names) != next(names):
        raise InputError(
            "The model and its base don't tokenize alike, so their scores can't be compared. base must be the model "
            "that fine-tuning started from, and the tokenizer the one that it used."
        )


def _place(given: Any) -> str:
    return str(Path(given).expanduser())


def _module(role: str, given: Any, base: Any = None, like: Any = None) -> Any:
    """An adapter is put on `base`, or else on the model that it names. `like` has the device and the precision."""
    if not is_place(given):
        if (module := language_model_in(given)) is None:
            raise InputError(f"{role} must be a causal language model, its folder or its name, not {given!r:.60}.")
        return module
    place = _place(given)
    if (Path(place).is_absolute() or isinstance(given, os.PathLike)) and not Path(place).is_dir():
        raise InputError(f"{role}: there is no folder {place}.")
    with blaming(f"{role} {place!r} can't be loaded as a folder, or as a name on the Hugging Face Hub"):
        if not transformers.utils.peft_utils.find_adapter_config_file(place):
            return _pretrained(role, place, like)
        if base is not None and not is_place(base):
            raise InputError("With an adapter's folder, give base as a folder or a name, or leave it out.")
        under = _pretrained(
            "base", _place(base or peft.PeftConfig.from_pretrained(place).base_model_name_or_path), like
        )
        # Training may have added tokens, and an adapter then has the longer embeddings in it.
        if (tokenizer := _stored_tokenizer(place)) and len(tokenizer) > under.config.get_text_config().vocab_size:
            under.resize_token_embeddings(len(tokenizer), mean_resizing=False)
        return peft.PeftModel.from_pretrained(under, place, torch_device="cpu")


def _pretrained(role: str, place: str, like: Any) -> Any:
    stored = transformers.PreTrainedConfig.get_config_dict(place)[0]
    if stored.get("auto_map") and not hasattr(transformers, (stored.get("architectures") or [""])[0]):
        raise InputError(f"{role} {place!r} comes with code, and leakgrid runs none. Load it yourself, in Python.")
    device = Reader("", like).device if like else torch.device("cuda" if torch.cuda.is_available() else "cpu")
    precision = like.dtype if like else "auto" if device.type == "cuda" else torch.float32
    loader: Any = transformers.AutoModelForCausalLM
    module, loaded = loader.from_pretrained(
        place, dtype=precision, weights_only=True, output_loading_info=True, **_SAFELY
    )
    saved_as = (module.config.architectures or [type(module).__name__])[0]
    if loaded["missing_keys"] or "Classification" in saved_as:
        raise InputError(f"{role} {place!r} is a {saved_as}, and has not all the weights of a causal language model.")
    return module if module.device == device else module.to(device)


def _base_of(module: Any, model: Any, base: Any) -> Reader | None:
    """An adapter is put into its base, which changes that object too. So the base is the model with the adapter off."""
    is_inside = any(base is each for each in module.modules())
    if getattr(module, "peft_config", None) and (base is None or is_inside or is_place(model)):
        if not (change := _change_to_the_base(module)):
            switch = module.disable_adapter if isinstance(module, peft.PeftModel) else partial(_adapters_off, module)
            return Reader("its base", module, switch)
        if not is_place(model):
            raise InputError(
                f"This adapter {change}, so turning it off doesn't give the base. Give base's folder or name."
            )
        base = base or module.name_or_path
    return None if base is None else Reader("its base", _module("base", base, like=module))


def _change_to_the_base(module: Any) -> str:
    """Say how the adapter has changed the weights under it, if it has."""
    for config in module.peft_config.values():
        if getattr(config, "bias", "none") != "none":
            return "has trained the biases too"
        if (start := getattr(config, "init_lora_weights", True)) not in (True, False, "gaussian", "eva", "orthogonal"):
            return f"was started by {start}, which rewrites the other weights"
    if any(each.merged for each in module.modules() if isinstance(each, BaseTunerLayer)):
        return "is merged"
    trained = [{*name.split(".")} for name, each in module.named_parameters() if each.requires_grad]
    return "is not all that was trained" * any(parts.isdisjoint(module.peft_config) for parts in trained)


@contextmanager
def _adapters_off(module: Any) -> Iterator[None]:
    trainable = [(each, each.requires_grad) for each in module.parameters()]
    layers = [each for each in module.modules() if isinstance(each, (BaseTunerLayer, AuxiliaryTrainingWrapper))]
    try:
        for layer in layers:
            layer.enable_adapters(False)
        yield
    finally:
        for layer in layers:
            layer.enable_adapters(True)
        for parameter, was_trainable in trainable:
            parameter.requires_grad_(was_trainable)


def _tokenizer(given: Any, sources: list[Any]) -> Any:
    if isinstance(given, transformers.PreTrainedTokenizerBase):
        return given
    if given is not None and not is_place(given):
        raise InputError(f"tokenizer must be one of Hugging Face's, its folder or its name, not {given!r:.60}.")
    for source in filter(is_place, sources if given is None else [given]):
        if found := _stored_tokenizer(source):
            return found
    where = "with the model or its base" if given is None else f"at {_place(given)!r}"
    raise InputError(f"No tokenizer was found {where}. Save it in the model's folder, or in Python pass tokenizer.")


def _stored_tokenizer(source: Any, **settings: Any) -> Any:
    """For a folder with no tokenizer's files, transformers makes one that knows no words."""
    with suppress(OSError, ValueError, TypeError, ImportError):
        found = transformers.AutoTokenizer.from_pretrained(_place(source), **_SAFELY, **settings) if source else None
        return found if found and len(found) > len(found.added_tokens_decoder) + 1 else None
    return None


@contextmanager
def _quietly() -> Iterator[None]:
    """Keep transformers' bars and advice out of the audit's output."""
    logging = transformers.utils.logging
    level, has_bars = logging.get_verbosity(), logging.is_progress_bar_enabled()
    logging.set_verbosity_error()
    logging.disable_progress_bar()
    try:
        yield
    finally:
        logging.set_verbosity(level)
        if has_bars:
            logging.enable_progress_bar()
