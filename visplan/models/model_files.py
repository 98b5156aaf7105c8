"""The names of the files in a model's folder, or in the folder of a pipeline's component."""

from visplan.models import metadata
from visplan.models.settings import FAMILY_FILE

PIPELINE_INDEX = "model_index.json"

# Loading reads these beside the weights, so an edit to one of them makes another model.
CONFIG_FILES = [
    PIPELINE_INDEX,
    *"""config.json llm_config.json vit_config.json generation_config.json scheduler_config.json
    adapter_config.json pictures.json
    processor_config.json preprocessor_config.json video_preprocessor_config.json
    chat_template.jinja chat_template.json additional_chat_templates/*.jinja
    tokenizer.json tokenizer_config.json special_tokens_map.json added_tokens.json tekken.json
    vocab.json vocab.txt merges.txt tokenizer.model spiece.model sentencepiece.bpe.model""".split(),
]
_WEIGHT_FILES = """adapter_model.safetensors pytorch_lora_weights.safetensors
model.safetensors diffusion_pytorch_model.safetensors ema.safetensors ae.safetensors
model.safetensors.index.json diffusion_pytorch_model.safetensors.index.json""".split()
_VISPLAN_FILES = [metadata.FILE, metadata.KEYS_FILE, metadata.PICTURES_FILE, FAMILY_FILE]

# All that saving a model writes, except for the shards that an index lists.
MODEL_FILES = [*CONFIG_FILES, *_WEIGHT_FILES, *_VISPLAN_FILES]
