"""Tiny random SAM and SAM 2, saved with their image processors."""

import torch
import transformers

from segharness.models.pretrained import quiet

SIDE = 64
_PROMPT_ENCODER = {"hidden_size": 32, "image_size": SIDE, "patch_size": 16, "mask_input_channels": 4}
_MASK_DECODER = {"hidden_size": 32, "mlp_dim": 32, "num_attention_heads": 2, "iou_head_hidden_dim": 16}


def _sam():
    vision = {"hidden_size": 16, "output_channels": 32, "num_hidden_layers": 1, "num_attention_heads": 2}
    vision |= {"image_size": SIDE, "window_size": 2, "global_attn_indexes": [0], "num_pos_feats": 16}
    config = transformers.SamConfig(
        vision_config=vision, prompt_encoder_config=dict(_PROMPT_ENCODER), mask_decoder_config=dict(_MASK_DECODER)
    )
    sizes = {"size": {"longest_edge": SIDE}, "pad_size": {"height": SIDE, "width": SIDE}}
    return transformers.SamModel(config), transformers.SamImageProcessor(**sizes)


def _sam2():
    hiera = {"hidden_size": 8, "image_size": [SIDE, SIDE], "blocks_per_stage": [1] * 4, "global_attention_blocks": []}
    hiera |= {"embed_dim_per_stage": [8, 16, 32, 64], "num_attention_heads_per_stage": [1] * 4}
    hiera |= {"window_size_per_stage": [4, 2, 2, 2]}
    vision = {"backbone_config": transformers.Sam2HieraDetConfig(**hiera), "backbone_channel_list": [64, 32, 16, 8]}
    vision |= {"backbone_feature_sizes": [[16, 16], [8, 8], [4, 4]], "fpn_hidden_size": 32}
    config = transformers.Sam2Config(
        vision_config=vision, prompt_encoder_config=dict(_PROMPT_ENCODER), mask_decoder_config=dict(_MASK_DECODER)
    )
    return transformers.Sam2Model(config), transformers.Sam2ImageProcessor(size={"height": SIDE, "width": SIDE})


def save_sam(folder, kind, seed=0):
    """`kind` is `sam` or `sam2`."""
    with torch.random.fork_rng(devices=[]), torch.no_grad(), quiet():
        torch.manual_seed(seed)
        net, processor = _sam() if kind == "sam" else _sam2()
        # With the default initialisation, masks depend on neither the image nor the prompt.
        for layer in net.modules():
            if isinstance(layer, torch.nn.Linear | torch.nn.Conv2d | torch.nn.ConvTranspose2d):
                torch.nn.init.kaiming_normal_(layer.weight, nonlinearity="linear")
            elif isinstance(layer, torch.nn.Embedding):
                layer.weight.normal_()
        for name, tensor in net.state_dict().items():
            if name.endswith("positional_embedding"):
                tensor.copy_(torch.randn(tensor.shape, generator=torch.Generator().manual_seed(seed)))
        for head in net.mask_decoder.output_hypernetworks_mlps:
            head.proj_out.weight *= 10
        if kind == "sam":  # Its predicted IoU has no sigmoid.
            net.mask_decoder.iou_prediction_head.proj_out.weight *= 0.3
            net.mask_decoder.iou_prediction_head.proj_out.bias += 0.5
        net.save_pretrained(folder)
        processor.save_pretrained(folder)
    return folder
