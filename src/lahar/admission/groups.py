"""Rules for PodGroups and HyperNodes."""

import re2

from lahar.admission import fields
from lahar.admission.fields import deny, quoted
from lahar.api.scheduling import HyperNode, Member, PodGroup

_QUIET = re2.Options()
_QUIET.log_errors = False


def check_pod_group(group: PodGroup) -> None:
    spec = group.spec
    fields.within("spec.minMember", spec.min_member)
    for task, minimum in spec.min_task_member.items():
        fields.within(f"spec.minTaskMember[{task}]", minimum)
    fields.resources("spec.minResources", spec.min_resources or {})
    fields.network_topology("spec.networkTopology", spec.network_topology)
    for index, policy in enumerate(spec.sub_group_policy):
        path = f"spec.subGroupPolicy[{index}]"
        fields.within(f"{path}.subGroupSize", policy.sub_group_size, 1)
        fields.within(f"{path}.minSubGroups", policy.min_sub_groups)
        fields.selector(f"{path}.labelSelector", policy.label_selector)
        fields.network_topology(f"{path}.networkTopology", policy.network_topology)


def check_hyper_node(hyper_node: HyperNode) -> None:
    fields.within("spec.tier", hyper_node.spec.tier)
    if not hyper_node.spec.members:
        deny("spec.members", "a HyperNode needs at least one member")
    for index, member in enumerate(hyper_node.spec.members):
        _member(f"spec.members[{index}]", member)


def _member(path: str, member: Member) -> None:
    fields.one_of(f"{path}.type", member.type, ("Node", "HyperNode"))
    selector, path = member.selector, f"{path}.selector"
    exact, regex, labels = selector.exact_match, selector.regex_match, selector.label_match
    if [exact, regex, labels].count(None) != 2:
        deny(path, "set exactly one of exactMatch, regexMatch and labelMatch")
    fields.selector(f"{path}.labelMatch", labels)
    if exact:
        fields.object_name(f"{path}.exactMatch.name", exact.name)
    if regex:
        if not regex.pattern:
            deny(f"{path}.regexMatch.pattern", "is empty")
        try:
            re2.compile(regex.pattern, _QUIET)
        except re2.error as error:
            cause = error.args[0].decode(errors="replace")[:120]
            deny(f"{path}.regexMatch.pattern", f"{quoted(regex.pattern)} is not valid RE2: {cause}")
