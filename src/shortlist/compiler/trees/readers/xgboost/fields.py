"""Every field that XGBoost 1.0 to 3.5 saves. `attributes` is the user's own, and stays open."""

from collections.abc import Mapping
from typing import Any

from shortlist.compiler.trees.readers.fields import Writer, fields

NEWEST = (3, 5)
Version = tuple[int, ...]

_TREE = fields(
    "id left_children right_children parents split_indices split_conditions split_type "
    "default_left base_weights leaf_weights loss_changes sum_hessian leaf_child_counts "
    "categories categories_nodes categories_segments categories_sizes",
    tree_param=fields("num_nodes num_feature num_deleted size_leaf_vector"),
)
_MODEL = fields(
    "tree_info iteration_indptr weight_drop weights boosted_rounds",
    gbtree_model_param=fields("num_trees num_parallel_tree size_leaf_vector"),
    trees=_TREE,
    cats=fields("feature_segments sorted_idx", enc=fields("offsets values utf8_bytes type")),
)
_OBJECTIVE = fields(
    "name ti+ tj-",
    reg_loss_param=fields("scale_pos_weight"),
    poisson_regression_param=fields("max_delta_step"),
    tweedie_regression_param=fields("tweedie_variance_power"),
    softmax_multiclass_param=fields("num_class"),
    lambda_rank_param=fields("num_pairsample fix_list_weight"),
    lambdarank_param=fields(
        "lambdarank_pair_method lambdarank_num_pair_per_sample lambdarank_unbiased ndcg_exp_gain "
        "lambdarank_normalization lambdarank_score_normalization lambdarank_bias_norm"
    ),
    aft_loss_param=fields("aft_loss_distribution aft_loss_distribution_scale"),
    pseudo_huber_param=fields("huber_slope"),
    pseduo_huber_param=fields("huber_slope"),  # Misspelt in 1.6.
    quantile_loss_param=fields("quantile_alpha"),
    expectile_loss_param=fields("expectile_alpha"),
)
DOCUMENT = fields(
    "version",
    learner=fields(
        "attributes feature_names feature_types",
        learner_model_param=fields(
            "base_score boost_from_average num_class num_feature num_target"
        ),
        objective=_OBJECTIVE,
        gradient_booster=fields(
            "name weight_drop", model=_MODEL, gbtree=fields("name", model=_MODEL)
        ),
    ),
)


def version_of(document: Mapping[str, Any]) -> Version:
    return tuple(map(int, document.get("version", NEWEST)))[:3]


def writer_of(version: Version) -> Writer:
    name, newest = (f"XGBoost {'.'.join(map(str, own))}" for own in (version, NEWEST))
    return Writer(name, f"{newest} or older")
