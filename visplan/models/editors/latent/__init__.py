"""Flow transformers that edit in an autoencoder's latents, through diffusers."""
