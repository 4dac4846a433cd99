"""Transformers at their published widths, with random weights.

Dropout is off, since the engines would draw different masks and their results could not be compared.
"""

from benchmarks.pytorch.workload import Problem, Workload

_PATCH, _FRAMES = 16, 1500
_ONE_LABEL = "single_label_classification"  # or the first call sets it, and all is compiled again


def gpt2(batch: int, length: int, depth: int) -> Problem:
    import torch
    from transformers import GPT2Config, GPT2LMHeadModel

    config = GPT2Config(n_layer=depth, n_positions=max(length, 1024), use_cache=False)
    config.attn_pdrop = config.embd_pdrop = config.resid_pdrop = 0.0
    tokens = torch.randint(config.vocab_size, (batch, length))
    return Problem(GPT2LMHeadModel(config), {"input_ids": tokens}, tokens.clone())


def bert(batch: int, length: int, depth: int) -> Problem:
    """Classifies sentences, of which all but the first are padded."""
    import torch
    from transformers import BertConfig, BertForSequenceClassification

    config = BertConfig(num_hidden_layers=depth, max_position_embeddings=max(length, 512))
    config.problem_type = _ONE_LABEL
    config.hidden_dropout_prob = config.attention_probs_dropout_prob = 0.0
    mask = torch.arange(length) < torch.linspace(length, length / 2, batch)[:, None]
    inputs = {
        "input_ids": torch.randint(1, config.vocab_size, (batch, length)) * mask,
        "attention_mask": mask.long(),
    }
    return Problem(BertForSequenceClassification(config), inputs, torch.randint(2, (batch,)))


def vit(batch: int, side: int, depth: int) -> Problem:
    import torch
    from transformers import ViTConfig, ViTForImageClassification

    side = max(side // _PATCH, 1) * _PATCH
    config = ViTConfig(num_hidden_layers=depth, image_size=side, patch_size=_PATCH, num_labels=1000)
    config.problem_type = _ONE_LABEL
    images = torch.randn(batch, 3, side, side)
    return Problem(ViTForImageClassification(config), {"pixel_values": images}, torch.randint(1000, (batch,)))


def whisper(batch: int, length: int, depth: int) -> Problem:
    """The tiny model, on 30 seconds of sound and `length` tokens of text."""
    import torch
    from transformers import WhisperConfig, WhisperForConditionalGeneration

    config = WhisperConfig(
        encoder_layers=depth, decoder_layers=depth, max_target_positions=max(length, 448), use_cache=False
    )
    inputs = {
        "input_features": torch.randn(batch, config.num_mel_bins, 2 * _FRAMES),
        "decoder_input_ids": torch.randint(config.vocab_size, (batch, length)),
    }
    labels = torch.randint(config.vocab_size, (batch, length))
    return Problem(WhisperForConditionalGeneration(config), inputs, labels)


WORKLOADS = {
    "gpt2": Workload(gpt2, {"batch": 4, "length": 128, "depth": 12}),
    "bert": Workload(bert, {"batch": 8, "length": 128, "depth": 12}),
    "vit": Workload(vit, {"batch": 4, "side": 224, "depth": 12}),
    "whisper": Workload(whisper, {"batch": 1, "length": 64, "depth": 4}),
}
