"""Converts the SmolLM2 test model to llama.cpp's file format: `python convert_to_gguf.py MODEL OUTPUT.gguf`."""

import sys

import gguf
from huggingface_hub import snapshot_download
from transformers import AutoModelForCausalLM, AutoTokenizer


def write_hyperparameters(writer, config):
    writer.add_block_count(config.num_hidden_layers)
    writer.add_context_length(config.max_position_embeddings)
    writer.add_embedding_length(config.hidden_size)
    writer.add_feed_forward_length(config.intermediate_size)
    writer.add_head_count(config.num_attention_heads)
    writer.add_head_count_kv(config.num_key_value_heads)
    writer.add_rope_freq_base(config.rope_parameters["rope_theta"])
    writer.add_layer_norm_rms_eps(config.rms_norm_eps)


def write_tokenizer(writer, tokenizer, model_directory):
    token_ids = range(len(tokenizer))
    special_ids = tokenizer.added_tokens_decoder
    writer.add_tokenizer_model("gpt2")
    writer.add_tokenizer_pre("smollm")
    writer.add_token_list(tokenizer.convert_ids_to_tokens(token_ids))
    writer.add_token_types([gguf.TokenType["CONTROL" if index in special_ids else "NORMAL"] for index in token_ids])
    gguf.SpecialVocab(model_directory, load_merges=True).add_to_gguf(writer)


def write_weights(writer, model):
    tensor_names = gguf.get_tensor_name_map(gguf.MODEL_ARCH.LLAMA, model.config.num_hidden_layers)
    for name, parameter in model.named_parameters():
        weight = parameter.detach()
        if name.endswith(("q_proj.weight", "k_proj.weight")):
            # llama.cpp rotates adjacent pairs of a head's dimensions, where transformers pairs the two halves.
            halves = weight.unflatten(0, (-1, 2, model.config.head_dim // 2))
            weight = halves.transpose(1, 2).flatten(0, 2)
        weight = weight.half() if weight.ndim == 2 else weight
        writer.add_tensor(tensor_names.get_name(name, try_suffixes=[".weight"]), weight.numpy())


def convert_model(name, output_path):
    model_directory = snapshot_download(name, allow_patterns=["*.json", "*.txt", "model.safetensors"])
    model = AutoModelForCausalLM.from_pretrained(model_directory, dtype="float32")
    writer = gguf.GGUFWriter(output_path, "llama")
    write_hyperparameters(writer, model.config)
    write_tokenizer(writer, AutoTokenizer.from_pretrained(model_directory), model_directory)
    write_weights(writer, model)
    writer.write_header_to_file()
    writer.write_kv_data_to_file()
    writer.write_tensors_to_file()
    writer.close()


if __name__ == "__main__":
    convert_model(*sys.argv[1:])
