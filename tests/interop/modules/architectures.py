"""Models that others wrote, in small sizes and with their dropout off, since its masks are our own."""

import torch
from comparison import Case
from torch import nn

SAMPLES, CLASSES, WORDS, LENGTH = 14, 7, 50, 12


def without_dropout(model):
    for module in model.modules():
        for name in ("p", "drop_prob", "drop_rate", "dropout", "attention_dropout", "attn_dropout"):
            if isinstance(getattr(module, name, None), float):
                setattr(module, name, 0.0)
    return model.train()


def classifier(model, size=32, **options):
    data = torch.randn(SAMPLES, 3, size, size), torch.randint(CLASSES, (SAMPLES,))
    return Case(without_dropout(model), data, **{"lr": 0.002, "batch_size": 7, **options})


def vision(build, size=32, **options):
    def make():
        import torchvision

        return classifier(build(torchvision.models), size, **options)

    return make


def from_timm(name, size=32, lr=0.002, **settings):
    def make():
        import timm

        return classifier(timm.create_model(name, num_classes=CLASSES, **settings), size, lr=lr)

    return make


def text(classes=None, padded=False, target_length=None):
    ids = torch.randint(3, WORDS, (SAMPLES, LENGTH))
    mask = torch.arange(LENGTH) < torch.randint(4 if padded else LENGTH, LENGTH + 1, (SAMPLES, 1))
    labels = (
        torch.randint(classes, (SAMPLES,)) if classes else ids.masked_fill(~mask, -100)[:, :target_length]
    )
    data = {"input_ids": ids * mask, "labels": labels.contiguous()}
    return data | {"attention_mask": mask.long()} if padded else data


def images():
    return {"pixel_values": torch.randn(SAMPLES, 3, 16, 16), "labels": torch.randint(CLASSES, (SAMPLES,))}


def hugging_face(name, data=text, evaluates=False, **settings):
    def make():
        import transformers

        kind = getattr(transformers, name)
        model = kind(kind.config_class(**settings))
        return Case(without_dropout(model), data(), loss=None, lr=0.05, evaluates=evaluates)

    return make


class Translator(nn.Module):
    def __init__(self):
        super().__init__()
        self.words = nn.Embedding(WORDS, 16, padding_idx=0)
        self.body = nn.Transformer(16, 2, 1, 1, 32, dropout=0.0, batch_first=True)
        self.head = nn.Linear(16, WORDS)

    def forward(self, source, target):
        future = nn.Transformer.generate_square_subsequent_mask(target.shape[1], dtype=self.head.bias.dtype)
        states = self.body(
            self.words(source), self.words(target), tgt_mask=future, src_key_padding_mask=source == 0
        )
        return self.head(states).transpose(1, 2)


def translator():
    source, target = text(padded=True)["input_ids"], text(padded=True)["input_ids"][:, :8]
    return Case(Translator(), (source, target[:, :-1], target[:, 1:]), nn.CrossEntropyLoss(ignore_index=0))


class Reader(nn.Module):
    def __init__(self, layer):
        super().__init__()
        self.words, self.head = nn.Embedding(WORDS, 8), nn.Linear(24, CLASSES)
        self.layer = layer(8, 8, num_layers=2, batch_first=True, bidirectional=True)

    def forward(self, ids):
        outputs, last = self.layer(self.words(ids))
        return self.head(torch.cat([outputs.mean(1), (last[1] if isinstance(last, tuple) else last)[-2]], 1))


def recurrent(layer):
    return lambda: Case(
        Reader(layer), (torch.randint(WORDS, (SAMPLES, 3)), torch.randint(CLASSES, (SAMPLES,))), lr=0.2
    )


def small_resnet(models):
    return models.ResNet(models.resnet.BasicBlock, [1, 1, 1, 1], num_classes=CLASSES)


def smooth_resnext(models):
    """With ReLUs, a change in the inputs' last bit moves PyTorch's own result far past the tolerance."""
    model = models.ResNet(models.resnet.Bottleneck, [1, 1, 1, 1], CLASSES, groups=4, width_per_group=4)
    for module in [each for each in model.modules() if hasattr(each, "relu")]:
        module.relu = nn.SiLU()
    return model


def small_mobilenet_v3(models):
    block = models.mobilenetv3.InvertedResidualConfig
    blocks = [block(16, 3, 16, 16, True, "RE", 2, 1, 1), block(16, 5, 48, 16, True, "HS", 1, 1, 1)]
    return models.MobileNetV3(blocks, 32, num_classes=CLASSES)


def small_efficientnet(models):
    net = models.efficientnet
    blocks = [net.FusedMBConvConfig(2, 3, 1, 8, 8, 1), net.MBConvConfig(4, 3, 2, 8, 16, 2)]
    return models.EfficientNet(blocks, 0.0, num_classes=CLASSES)


def small_vit(models):
    model = models.VisionTransformer(32, 8, 2, 2, 32, 64, num_classes=CLASSES)
    nn.init.normal_(model.heads.head.weight, std=0.2)
    return model


def small_convnext(models):
    block = models.convnext.CNBlockConfig
    return models.ConvNeXt([block(16, 32, 1), block(32, None, 2)], layer_scale=0.5, num_classes=CLASSES)


def segmenter():
    from torchvision.models.segmentation import deeplabv3

    model = nn.Sequential(nn.Conv2d(3, 8, 3, 2), deeplabv3.ASPP(8, [1, 2], 8), nn.Conv2d(8, CLASSES, 1))
    model.append(nn.Upsample(size=12, mode="bilinear"))
    labels = torch.randint(CLASSES + 1, (SAMPLES, 12, 12))
    data = torch.randn(SAMPLES, 3, 12, 12), labels.masked_fill(labels == CLASSES, 255)
    return Case(without_dropout(model), data, nn.CrossEntropyLoss(ignore_index=255), batch_size=7)


SIZES = {"vocab_size": WORDS, "hidden_size": 32, "intermediate_size": 48, "num_hidden_layers": 2}
TOKENS = {"pad_token_id": 0, "bos_token_id": 1, "eos_token_id": 2}
ENCODER = SIZES | TOKENS | {"num_attention_heads": 4, "max_position_embeddings": 16}
DECODER = ENCODER | {"num_key_value_heads": 2, "head_dim": 8}
GPT2 = TOKENS | {"vocab_size": WORDS, "n_embd": 32, "n_layer": 2, "n_head": 4, "n_positions": 16}
T5 = {"vocab_size": WORDS, "d_model": 32, "d_kv": 8, "d_ff": 48, "num_layers": 1, "num_heads": 4}
BART = {"d_model": 32, "encoder_layers": 1, "decoder_layers": 1, "encoder_ffn_dim": 32, "decoder_ffn_dim": 32}
SWIN = {"patch_size": [4, 4], "embed_dim": 16, "depths": [2, 1], "num_heads": [2, 4], "window_size": [4, 4]}
PATCHES = {"img_size": 32, "patch_size": 8, "embed_dim": 32}


def with_lora():
    import peft

    case = ARCHITECTURES["llama"]()
    adapters = peft.LoraConfig(r=4, lora_alpha=1, target_modules="all-linear", init_lora_weights=False)
    case.model = peft.get_peft_model(case.model, adapters)
    return case


def labelled():
    return text(CLASSES, padded=True)


def padded():
    return text(padded=True)


ARCHITECTURES = {
    "resnet": vision(small_resnet, 48, lr=1e-4, evaluates=True),
    "resnext": vision(smooth_resnext, 48, lr=1e-4),
    "mobilenet_v2": vision(lambda m: m.MobileNetV2(CLASSES, 0.25, [[1, 16, 1, 1], [6, 24, 2, 2]])),
    "mobilenet_v3": vision(small_mobilenet_v3),
    "efficientnet": vision(small_efficientnet),
    "densenet": vision(lambda m: m.DenseNet(8, (2, 2), 16, 2, num_classes=CLASSES)),
    "shufflenet": vision(lambda m: m.ShuffleNetV2([2, 1, 1], [8, 16, 32, 32, 32], CLASSES), 64),
    "squeezenet": vision(lambda m: m.SqueezeNet("1_1", CLASSES)),
    "vit": vision(small_vit, lr=0.02),
    "convnext": vision(small_convnext, lr=0.02),
    "swin": vision(lambda m: m.SwinTransformer(**SWIN, num_classes=CLASSES), lr=0.02),
    "deeplab_head": segmenter,
    "timm_mlp_mixer": from_timm("mixer_s32_224", 64, img_size=64),
    "timm_vit": from_timm("vit_tiny_patch16_224", **PATCHES, depth=2, num_heads=2, lr=0.02),
    "timm_deit": from_timm("deit_tiny_distilled_patch16_224", **PATCHES, depth=1, num_heads=2, lr=0.02),
    "timm_convnext_v2": from_timm("convnextv2_atto", depths=(1, 1, 1, 1), dims=(8, 16, 16, 32), lr=0.02),
    "timm_efficientnet": from_timm("test_efficientnet_gn", 64),
    "timm_nfnet": from_timm("test_nfnet"),
    "timm_swin": from_timm(
        "swin_tiny_patch4_window7_224",
        img_size=32,
        window_size=4,
        embed_dim=16,
        depths=(2, 1),
        num_heads=(2, 4),
    ),
    "bert": hugging_face("BertForSequenceClassification", labelled, True, **ENCODER, num_labels=CLASSES),
    "roberta": hugging_face("RobertaForMaskedLM", padded, **ENCODER),
    "distilbert": hugging_face(
        "DistilBertForMaskedLM", padded, vocab_size=WORDS, dim=32, hidden_dim=48, n_layers=1, n_heads=4
    ),
    "gpt2": hugging_face("GPT2LMHeadModel", **GPT2),
    "gpt2_classifier": hugging_face("GPT2ForSequenceClassification", labelled, **GPT2, num_labels=CLASSES),
    "llama": hugging_face("LlamaForCausalLM", **DECODER),
    "llama_with_lora": with_lora,
    "qwen3": hugging_face("Qwen3ForCausalLM", padded, **DECODER),
    "gemma2": hugging_face("Gemma2ForCausalLM", **DECODER, sliding_window=4),
    "gpt_neox": hugging_face("GPTNeoXForCausalLM", **ENCODER),
    "t5": hugging_face(
        "T5ForConditionalGeneration",
        lambda: text(padded=True, target_length=6),
        **T5,
        decoder_start_token_id=0,
    ),
    "hf_vit": hugging_face(
        "ViTForImageClassification", images, **ENCODER, image_size=16, patch_size=8, num_labels=CLASSES
    ),
    "bart": hugging_face(
        "BartForConditionalGeneration", **BART, vocab_size=WORDS, max_position_embeddings=16
    ),
    "mixtral": hugging_face("MixtralForCausalLM", **DECODER, num_local_experts=4),
    "transformer": translator,
    "lstm": recurrent(nn.LSTM),
    "gru": recurrent(nn.GRU),
    "rnn": recurrent(nn.RNN),
}
# With what the refusal must say.
REFUSED = {"mixtral": "'sort' is not supported"}
