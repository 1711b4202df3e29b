"""Tiny models with random weights, and tokenizers of whole words or single bytes."""

from social_balance.config.entries.models import LocalModelConfig

WORDS = [f"w{n}" for n in range(20)]
PROMPTS = [" ".join(WORDS[: 3 + n % 9] + WORDS[n % 5 :: 4]) for n in range(30)] + [" ".join(WORDS)] * 2
PLAIN_TEMPLATE = "{% for message in messages %}{{ message.content }} {% endfor %}"
SHAPE = {
    "hidden_size": 32,
    "intermediate_size": 64,
    "num_hidden_layers": 2,
    "num_attention_heads": 4,
    "num_key_value_heads": 2,
}


def save_word_tokenizer(directory, words=WORDS):
    import transformers
    from tokenizers import Tokenizer, models, pre_tokenizers

    backend = Tokenizer(models.WordLevel({word: n for n, word in enumerate(["<end>", "?", *words])}, unk_token="?"))
    backend.pre_tokenizer = pre_tokenizers.WhitespaceSplit()
    tokenizer = transformers.PreTrainedTokenizerFast(tokenizer_object=backend, eos_token="<end>")
    tokenizer.chat_template = PLAIN_TEMPLATE
    tokenizer.save_pretrained(directory)


def save_byte_tokenizer(directory, template, special=(), response_template=None):
    import transformers
    from tokenizers import Tokenizer, decoders, models, pre_tokenizers

    alphabet = sorted(pre_tokenizers.ByteLevel.alphabet())
    backend = Tokenizer(models.BPE({letter: n for n, letter in enumerate(alphabet)}, []))
    backend.pre_tokenizer, backend.decoder = pre_tokenizers.ByteLevel(add_prefix_space=False), decoders.ByteLevel()
    backend.add_special_tokens(list(special))
    tokenizer = transformers.PreTrainedTokenizerFast(tokenizer_object=backend, eos_token="<end>")
    tokenizer.chat_template, tokenizer.response_template = template, response_template
    tokenizer.save_pretrained(directory)


def save_weights(directory, architecture="Llama", **config):
    import torch
    import transformers

    torch.manual_seed(0)
    config = getattr(transformers, f"{architecture}Config")(
        vocab_size=22, eos_token_id=0, initializer_range=0.5, **SHAPE | config
    )
    transformers.AutoModelForCausalLM.from_config(config).save_pretrained(directory)


def build_local_config(directory, **keys):
    return LocalModelConfig(**{"engine": "transformers", "name": str(directory), "dtype": "float32"} | keys)


def load_engine(directory, **keys):
    from social_balance.engines.transformers import TransformersEngine

    return TransformersEngine(build_local_config(directory, **keys))


def build_engine(directory, architecture="Llama", **config):
    """Save a tiny random model in `directory`, and return a transformers engine for it."""
    save_word_tokenizer(directory)
    save_weights(directory, architecture, **config)
    return load_engine(directory)


def generate_replies(engine, requests):
    replies = {}
    engine.generate(requests, replies.__setitem__)
    return [replies[index] for index in range(len(requests))]
