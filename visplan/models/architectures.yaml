# The sizes at which each large editor is built with random weights: `tiny` for tests and debug
# runs, `small` to learn puzzles on a CPU, and the published ones for dry runs and benchmarks. Each
# part lists the arguments of its class in diffusers or transformers.
# Token ids and the tiny vocabulary are those of byte_tokenizer.

qwen-image-edit:
  tiny:
    transformer: {num_layers: 2, num_attention_heads: 4, attention_head_dim: 16, in_channels: 16,
                  out_channels: 4, axes_dims_rope: [4, 6, 6], joint_attention_dim: 32}
    vae: {base_dim: 8, z_dim: 4, num_res_blocks: 1, latents_mean: [0.1, -0.1, 0.05, 0.0],
          latents_std: [0.2, 0.3, 0.25, 0.15]}
    text: {vocab_size: 320, hidden_size: 32, intermediate_size: 32, num_hidden_layers: 1,
           num_attention_heads: 2, num_key_value_heads: 2, bos_token_id: 257, eos_token_id: 258,
           rope_parameters: {rope_type: default, mrope_section: [2, 3, 3]}}
    vision: {depth: 1, hidden_size: 16, intermediate_size: 16, num_heads: 2, out_hidden_size: 32}
    scheduler: &qwen_scheduler {use_dynamic_shifting: true, max_shift: 0.9, max_image_seq_len: 8192,
                                shift_terminal: 0.02}
  small:
    transformer: {num_layers: 5, num_attention_heads: 3, attention_head_dim: 32, in_channels: 32,
                  out_channels: 8, axes_dims_rope: [4, 14, 14], joint_attention_dim: 32}
    vae: {base_dim: 8, z_dim: 8, num_res_blocks: 1, latents_mean: [0, 0, 0, 0, 0, 0, 0, 0],
          latents_std: [1, 1, 1, 1, 1, 1, 1, 1]}
    text: {vocab_size: 640, hidden_size: 32, intermediate_size: 32, num_hidden_layers: 1,
           num_attention_heads: 2, num_key_value_heads: 2, bos_token_id: 257, eos_token_id: 258,
           rope_parameters: {rope_type: default, mrope_section: [2, 3, 3]}}
    vision: {depth: 1, hidden_size: 16, intermediate_size: 16, num_heads: 2, out_hidden_size: 32}
    scheduler: *qwen_scheduler
  20b:
    transformer: {}
    vae: {}
    text: {hidden_size: 3584, intermediate_size: 18944, num_hidden_layers: 28,
           num_attention_heads: 28, num_key_value_heads: 4, bos_token_id: 257, eos_token_id: 258,
           rope_parameters: {rope_type: default, mrope_section: [16, 24, 24]}}
    vision: {hidden_size: 1280, intermediate_size: 3420, out_hidden_size: 3584}
    scheduler: *qwen_scheduler

qwen-image-2.1:
  tiny:
    transformer: {num_layers: 2, num_attention_heads: 4, attention_head_dim: 16, in_channels: 8,
                  out_channels: 8, axes_dims_rope: [4, 6, 6], context_in_dim: 32}
    vae: {base_dim: 8, decoder_base_dim: 8, z_dim: 8, num_res_blocks: 1, dim_mult: [1, 1, 1, 1, 1],
          latents_mean: [0.1, -0.1, 0.05, 0.0, 0.1, -0.1, 0.05, 0.0],
          latents_std: [0.2, 0.3, 0.25, 0.15, 0.2, 0.3, 0.25, 0.15]}
    text: {vocab_size: 320, hidden_size: 32, intermediate_size: 32, num_hidden_layers: 2,
           num_attention_heads: 2, num_key_value_heads: 2, head_dim: 16,
           rope_parameters: {rope_type: default, mrope_section: [4, 2, 2], mrope_interleaved: true}}
    vision: {depth: 1, hidden_size: 16, intermediate_size: 16, num_heads: 2, out_hidden_size: 32,
             num_position_embeddings: 16, deepstack_visual_indexes: [0]}
    pictures: {patch_size: 16, size: {shortest_edge: 1024, longest_edge: 16777216}}
    scheduler: *qwen_scheduler
  7b:
    transformer: {}
    vae: {}
    text: {hidden_size: 4096, intermediate_size: 12288, num_hidden_layers: 36,
           num_attention_heads: 32, num_key_value_heads: 8,
           rope_parameters: {rope_type: default, rope_theta: 5000000, mrope_section: [24, 20, 20],
                             mrope_interleaved: true}}
    vision: {out_hidden_size: 4096}
    pictures: {patch_size: 16, size: {shortest_edge: 65536, longest_edge: 16777216}}
    scheduler: *qwen_scheduler

flux-kontext:
  tiny:
    transformer: {guidance_embeds: true, num_layers: 1, num_single_layers: 1, in_channels: 16,
                  num_attention_heads: 4, attention_head_dim: 16, axes_dims_rope: [4, 6, 6],
                  joint_attention_dim: 32, pooled_projection_dim: 16}
    vae: {block_out_channels: [8, 8, 8, 8], norm_num_groups: 2, scaling_factor: 3.0,
          shift_factor: 0.1159}
    clip: {vocab_size: 320, hidden_size: 16, intermediate_size: 16, num_hidden_layers: 1,
           num_attention_heads: 2, max_position_embeddings: 256, bos_token_id: 257,
           eos_token_id: 258}
    t5: {feed_forward_proj: gated-gelu, vocab_size: 320, d_model: 32, d_ff: 32, d_kv: 4,
         num_layers: 1}
  small:
    transformer: {guidance_embeds: true, num_layers: 1, num_single_layers: 4, in_channels: 32,
                  num_attention_heads: 4, attention_head_dim: 32, axes_dims_rope: [4, 14, 14],
                  joint_attention_dim: 32, pooled_projection_dim: 16}
    vae: {block_out_channels: [8, 16, 32, 32], latent_channels: 8, norm_num_groups: 1,
          mid_block_add_attention: false, scaling_factor: 1.0, shift_factor: 0.0}
    clip: {vocab_size: 320, hidden_size: 16, intermediate_size: 16, num_hidden_layers: 1,
           num_attention_heads: 2, max_position_embeddings: 256, bos_token_id: 257,
           eos_token_id: 258}
    t5: {feed_forward_proj: gated-gelu, vocab_size: 640, d_model: 32, d_ff: 32, d_kv: 4,
         num_layers: 1}
  12b:
    transformer: {guidance_embeds: true}
    vae: {block_out_channels: [128, 256, 512, 512], layers_per_block: 2, latent_channels: 16,
          scaling_factor: 0.3611, shift_factor: 0.1159}
    clip: {hidden_size: 768, intermediate_size: 3072, num_attention_heads: 12,
           max_position_embeddings: 256, bos_token_id: 257, eos_token_id: 258}
    t5: {feed_forward_proj: gated-gelu, d_model: 4096, d_ff: 10240, num_heads: 64, num_layers: 24}

flux2-klein:
  tiny:
    transformer: {guidance_embeds: false, num_layers: 1, num_single_layers: 1, in_channels: 16,
                  num_attention_heads: 4, attention_head_dim: 16, axes_dims_rope: [4, 4, 4, 4],
                  joint_attention_dim: 24}
    vae: {block_out_channels: [8, 8, 8, 8], layers_per_block: 1, latent_channels: 4,
          norm_num_groups: 2}
    # The pipeline joins the outputs of layers 9, 18 and 27.
    text: {vocab_size: 320, hidden_size: 8, intermediate_size: 8, num_hidden_layers: 27,
           num_attention_heads: 1, num_key_value_heads: 1, head_dim: 8}
  small:
    transformer: {guidance_embeds: false, num_layers: 1, num_single_layers: 6, in_channels: 32,
                  num_attention_heads: 4, attention_head_dim: 32, axes_dims_rope: [4, 12, 12, 4],
                  rope_theta: 20, mlp_ratio: 2, timestep_guidance_channels: 64,
                  joint_attention_dim: 24}
    vae: {block_out_channels: [8, 16, 32, 32], layers_per_block: 1, latent_channels: 8,
          norm_num_groups: 1, mid_block_add_attention: false}
    text: {vocab_size: 640, hidden_size: 8, intermediate_size: 8, num_hidden_layers: 27,
           num_attention_heads: 1, num_key_value_heads: 1, head_dim: 8}
  4b:
    transformer: {guidance_embeds: false, num_layers: 5, num_single_layers: 20,
                  num_attention_heads: 24, joint_attention_dim: 7680}
    vae: {}
    text: {hidden_size: 2560, intermediate_size: 9728, num_hidden_layers: 36,
           num_key_value_heads: 8, tie_word_embeddings: true}
  9b:
    transformer: {guidance_embeds: false, num_layers: 8, num_single_layers: 24,
                  num_attention_heads: 32, joint_attention_dim: 12288}
    vae: {}
    text: {hidden_size: 4096, intermediate_size: 12288, num_hidden_layers: 36,
           num_key_value_heads: 8}

janus:
  tiny:
    text_config: &llama {model_type: llama, vocab_size: 320, hidden_size: 64,
                         intermediate_size: 128, num_hidden_layers: 2, num_attention_heads: 4,
                         pad_token_id: 256, bos_token_id: 257, eos_token_id: 258}
    vision_config: {image_size: 32, num_image_tokens: 16, projection_dim: 64, patch_size: 8,
                    hidden_size: 16, num_hidden_layers: 1, num_attention_heads: 2}
    # With the usual initializer_range, every patch would get the same code.
    vq_config: {projection_dim: 64, image_token_embed_dim: 64, num_embeddings: 64,
                base_channels: 32, latent_channels: 8, channel_multiplier: [1, 1, 1, 1],
                num_res_blocks: 1, initializer_range: 0.2}
  small:
    text_config: {<<: *llama, vocab_size: 640, hidden_size: 128, intermediate_size: 256,
                  num_hidden_layers: 5}
    vision_config: {image_size: 64, num_image_tokens: 16, projection_dim: 128, patch_size: 16,
                    hidden_size: 128, num_hidden_layers: 0, num_attention_heads: 2}
    vq_config: {projection_dim: 128, image_token_embed_dim: 128, num_embeddings: 512,
                base_channels: 32, latent_channels: 32, channel_multiplier: [1, 1, 1, 1, 2],
                num_res_blocks: 1, initializer_range: 0.05}
  1b:
    text_config: {<<: *llama, vocab_size: 102400, hidden_size: 2048, intermediate_size: 5632,
                  num_hidden_layers: 24, num_attention_heads: 16}
    vision_config: {image_size: 384, num_image_tokens: 576, projection_dim: 2048}
    vq_config: {projection_dim: 2048, image_token_embed_dim: 2048}
  7b:
    text_config: {<<: *llama, vocab_size: 102400, hidden_size: 4096, intermediate_size: 11008,
                  num_hidden_layers: 30, num_attention_heads: 32}
    vision_config: {image_size: 384, num_image_tokens: 576, projection_dim: 4096}
    vq_config: {projection_dim: 4096, image_token_embed_dim: 4096}

bagel:
  tiny:
    llm: {hidden_size: 64, intermediate_size: 96, num_hidden_layers: 2, num_attention_heads: 4,
          num_key_value_heads: 2, vocab_size: 264, rope_theta: 1000000.0}
    vit: {hidden_size: 16, intermediate_size: 16, num_hidden_layers: 2, num_attention_heads: 2,
          patch_size: 14}
    latent_side: 4
    vit_side: 3
    vae_widths: [32, 32, 32, 32]
    vae_blocks: 1
  small:
    llm: {hidden_size: 128, intermediate_size: 256, num_hidden_layers: 5, num_attention_heads: 4,
          num_key_value_heads: 4, vocab_size: 640, rope_theta: 1000000.0}
    vit: {hidden_size: 16, intermediate_size: 16, num_hidden_layers: 2, num_attention_heads: 2,
          patch_size: 14}
    latent_side: 4
    vit_side: 2
    vae_widths: [32, 32, 32, 32]
    vae_blocks: 1
  14b:
    llm: {hidden_size: 3584, intermediate_size: 18944, num_hidden_layers: 28,
          num_attention_heads: 28, num_key_value_heads: 4, vocab_size: 152064,
          rope_theta: 1000000.0}
    vit: {hidden_size: 1152, intermediate_size: 4304, num_hidden_layers: 27,
          num_attention_heads: 16, patch_size: 14}
