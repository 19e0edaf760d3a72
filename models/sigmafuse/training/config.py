"""The training hyperparameters, grouped by stage. This module imports no model library.

A stored network depends on none of these values. Those that it does depend on are in `nn`.
"""

from dataclasses import dataclass, field


@dataclass(frozen=True, kw_only=True)
class PrecisionConfig:
    """Selects the encoders that run in int8 or float16."""

    max_int8_error: float = 0.03  # squared error, as a fraction of the variance between rows
    max_float16_error: float = 0.001  # lower, because float16 uses the float32 calibration
    row_count: int = 48


@dataclass(frozen=True, kw_only=True)
class AugmentationConfig:
    """Creates the corrupted views of rows."""

    # A severity is the square of a uniform sample from this range, capped at 1. Squaring favors
    # mild corruption, where sigma changes fastest.
    sqrt_severity_range: tuple[float, float] = (0.1, 1.1)
    validation_view_ratio: float = 0.5  # corrupted validation views, relative to `corrupted_rows`
    # This is fixed, so that the capped number of corrupted views has equal weight at any data size.
    corrupted_loss_fraction: float = 0.25


@dataclass(frozen=True, kw_only=True)
class TokenHeadConfig:
    """Fits each modality's sigma."""

    whitening_tokens_per_view: int = 32
    lookup_sample_count: int = 40  # fixed, so that sigma's scale is independent of the data size
    lookup_target_width: int = 64
    lookup_temperature: float = 0.12
    lookup_weight: float = 0.2
    error_floor: float = 0.05
    step_count: int = 600
    views_per_step: int = 32
    tokens_per_view: int = 48
    input_noise_std: float = 0.5
    learning_rate: float = 5e-3
    weight_decay: float = 0.1


@dataclass(frozen=True, kw_only=True)
class LandmarkConfig:
    """Selects each kernel ridge head's landmarks and distance metric."""

    max_count: int = 4096
    max_elements: int = 24_000_000  # a server holds the landmarks in memory
    rows_per_landmark: int = 3
    max_selection_rows: int = 1024  # for selecting the section weights
    penalties: tuple[float, ...] = (3.0, 0.3, 0.03, 0.003)
    min_relative_gain: float = 0.03  # over equal section weights; a smaller gain may be noise


@dataclass(frozen=True, kw_only=True)
class KernelRidgeConfig:
    fold_count: int = 5
    min_held_out_rows: int = 500  # with so many validation rows, no other fold is held out
    # These are tried in order, until the cross-validation error stops decreasing.
    penalties: tuple[float, ...] = (30.0, 10.0, 3.0, 1.0, 0.3, 0.1, 0.03, 0.01)


@dataclass(frozen=True, kw_only=True)
class LexicalConfig:
    max_bucket_count: int = 65_000
    max_weight_count: int = 4_000_000
    penalty: float = 0.5
    tolerance: float = 0.01
    max_iterations: int = 100


@dataclass(frozen=True, kw_only=True)
class NoveltyConfig:
    max_rows: int = 4096
    rows_per_axis: int = 4  # of the principal subspace
    residual_margin: float = 0.5  # in standard deviations, so that only a large residual counts
    min_std: float = 0.01


@dataclass(frozen=True, kw_only=True)
class MixtureConfig:
    max_examples: int = 2048
    # Each parameter has a Gaussian prior around its initial value, with one of these deviations.
    prior_std: float = 1.5
    component_prior_std: float = 0.5  # for the log weights of the components
    part_prior_std: float = 0.2  # for the weights of a subset's own subsets
    label_prior_std: float = 0.3  # for the per-label scales and the per-subset label biases
    # The sigmas between which a modality is dropped. A multi-label task drops it earlier, because
    # weakened evidence misses rare labels under the thresholds of the full subset.
    single_label_drop_range: tuple[float, float] = (0.65, 1.05)
    multi_label_drop_range: tuple[float, float] = (0.4, 0.65)
    clean_sigma_quantile: float = 0.98  # the range is raised until it starts above this


@dataclass(frozen=True, kw_only=True)
class ContrastiveConfig:
    """Weights the auxiliary loss of CoMM and ProbCoMM, relative to the classification loss."""

    temperature: float = 0.1
    info_nce_weight: float = 0.1
    kl_weight: float = 0.01


@dataclass(frozen=True, kw_only=True)
class RelevanceConfig:
    """Fits the part of a token's sigma that depends on the task."""

    max_rows: int = 4096
    max_tokens: int = 48  # of each row
    width: int = 128
    step_count: int = 300
    batch_size: int = 32
    sharpness: float = 3.0
    input_noise_std: float = 0.5
    learning_rate: float = 1e-2
    weight_decay: float = 0.1


@dataclass(frozen=True, kw_only=True)
class AttentionConfig:
    batch_size: int = 32
    epoch_count: int = 6
    # The epochs are clamped to these step counts.
    min_steps: int = 150
    max_steps: int = 4000
    max_tokens_per_modality: int = 32  # resampled at each step
    learning_rate: float = 1e-3
    warm_up_fraction: float = 0.1
    weight_decay: float = 0.05
    dropout: float = 0.1
    label_smoothing: float = 0.05
    max_gradient_norm: float = 1.0
    contrastive: ContrastiveConfig = field(default_factory=ContrastiveConfig)


@dataclass(frozen=True, kw_only=True)
class FinetuneConfig:
    """Continues the attention's training, together with the encoders' top layers."""

    schedule: AttentionConfig = AttentionConfig(
        epoch_count=5, max_tokens_per_modality=96, learning_rate=5e-4
    )
    encoder_learning_rate: float = 2e-4
    # With `finetune="auto"`:
    min_validation_rows: int = 200  # fewer cannot show a gain
    min_z_score: float = 1.0  # of the reduction in the validation rows' Brier score


@dataclass(frozen=True, kw_only=True)
class Hyperparameters:
    """The fields are in the order in which their stages run."""

    precision: PrecisionConfig = field(default_factory=PrecisionConfig)
    augmentation: AugmentationConfig = field(default_factory=AugmentationConfig)
    token_head: TokenHeadConfig = field(default_factory=TokenHeadConfig)
    landmarks: LandmarkConfig = field(default_factory=LandmarkConfig)
    relevance: RelevanceConfig = field(default_factory=RelevanceConfig)
    attention: AttentionConfig = field(default_factory=AttentionConfig)
    finetune: FinetuneConfig = field(default_factory=FinetuneConfig)
    kernel_ridge: KernelRidgeConfig = field(default_factory=KernelRidgeConfig)
    lexical: LexicalConfig = field(default_factory=LexicalConfig)
    novelty: NoveltyConfig = field(default_factory=NoveltyConfig)
    mixture: MixtureConfig = field(default_factory=MixtureConfig)


DEFAULT_HYPERPARAMETERS = Hyperparameters()
