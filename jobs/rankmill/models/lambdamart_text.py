"""Edits to LightGBM's model text, which its API has no call for."""

import re

_NODE_FIELDS = (
    "split_feature",
    "split_gain",
    "threshold",
    "decision_type",
    "internal_value",
    "internal_weight",
    "internal_count",
)
_LEAF_FIELDS = ("leaf_value", "leaf_weight", "leaf_count")


def without_host_details(text: str) -> str:
    """Drop the parameters that differ between workers or machines and have no bearing on the scores."""
    return re.sub(r"^\[(machines|local_listen_port|num_threads): .*\]\n", "", text, flags=re.MULTILINE)


def at_top_position(text: str) -> str:
    """The model with its last feature, the position, fixed at 1 and removed from its inputs."""
    head, trees, tail = re.split(r"(?s)(Tree=0\n.*)(?=end of trees\n)", text)
    header = dict(line.split("=", 1) for line in head.splitlines() if "=" in line)
    position = int(header["max_feature_idx"])
    header["max_feature_idx"] = str(position - 1)
    del header["tree_sizes"]  # optional: it only lets LightGBM parse trees in parallel
    for field in header.keys() & {"feature_names", "feature_infos", "monotone_constraints"}:
        header[field] = header[field].rpartition(" ")[0]
    pruned = [_always_left(tree, str(position)) for tree in trees.strip().split("\n\n\n")]
    tail = re.sub(rf"^Column_{position}=\d+\n", "", tail, flags=re.MULTILINE)
    return "tree\n" + _lines(header) + "\n" + "".join(tree + "\n\n" for tree in pruned) + tail


def _always_left(tree: str, feature: str) -> str:
    """Replace each split on `feature` by its left branch, where the feature's lowest value goes."""
    fields = dict(line.split("=", 1) for line in tree.splitlines())
    old = {name: value.split() for name, value in fields.items()}
    if fields["num_leaves"] == "1":
        return _lines(fields)
    left, right = ([int(child) for child in old[side]] for side in ("left_child", "right_child"))
    nodes: list[int] = []
    leaves: list[int] = []

    def keep(node: int) -> int:
        """The node's new number. As in LightGBM, leaf `i` is numbered `~i`."""
        while node >= 0 and old["split_feature"][node] == feature:
            node = left[node]
        if node < 0:
            leaves.append(~node)
            return -len(leaves)
        nodes.append(node)
        return len(nodes) - 1

    keep(0)
    children = [(keep(left[node]), keep(right[node])) for node in nodes]  # `nodes` grows as it is walked
    fields["num_leaves"] = str(len(leaves))
    fields["left_child"], fields["right_child"] = (" ".join(str(pair[side]) for pair in children) for side in (0, 1))
    for names, kept in ((_NODE_FIELDS, nodes), (_LEAF_FIELDS, leaves)):
        fields |= {name: " ".join(old[name][index] for index in kept) for name in names}
    return _lines(fields)


def _lines(fields: dict[str, str]) -> str:
    return "".join(f"{name}={value}\n" for name, value in fields.items())
