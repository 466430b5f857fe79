"""`attnc.register_transformers`."""

from __future__ import annotations


def register_transformers() -> None:
    """Lets the models of transformers take `attn_implementation="attnc"`."""
    try:
        from transformers import AttentionInterface, AttentionMaskInterface
    except ImportError as error:
        raise ImportError(
            'attnc.register_transformers needs transformers 5.17 or later: pip install "attnc[transformers]"'
        ) from error
    from .transformers_attention import attend
    from .transformers_masks import make_mask

    AttentionInterface.register("attnc", attend)
    AttentionMaskInterface.register("attnc", make_mask)
