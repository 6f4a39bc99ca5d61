"""The `acl policy` and `acl role` commands."""

from collections.abc import Sequence

from steppe.cli import invocation
from steppe.cli.files.sources import display_name, read_text
from steppe.cli.flags import api_command, argument, combine, option, output_flags, switch
from steppe.cli.http.client import ApiClient, Document, route
from steppe.cli.invocation import UsageError
from steppe.cli.show import tables
from steppe.cli.show.output import Printer, echo, pairs, section

_role_fields = combine(
    option("name", "The role's name."),
    option("description", "Say what it is for."),
    option("policy", "Give it this policy. Repeatable.", to="policies", multiple=True),
)


@api_command()
@argument("name")
@argument("file")
@option("description", "Say what it is for.")
@option("job", "Give it to this job's workloads. Needs -namespace.")
@option("group", "Only to this group's. Needs -job.")
@option("task", "Only to this task. Needs -group.")
def apply(
    client: ApiClient, name: str, file: str, description: str | None, job: str | None,
    group: str | None, task: str | None,
) -> None:  # fmt: skip
    """Create or update a policy, from a file or - for standard input.

    The flag -namespace gives the policy to every workload in that namespace.
    """
    from steppe.auth.policy import parse_policy

    rules = read_text(file)
    parse_policy(rules, display_name(file))  # checked here, so that an error names the file
    # $NOMAD_NAMESPACE alone must not hand a policy to a whole namespace.
    source = invocation.current().sources.get("namespace")
    namespace = client.namespace if job or source == "flag" else ""
    if (task and not group) or (group and not job) or (job and not namespace):
        raise UsageError("-task needs -group, -group needs -job, and -job needs -namespace.")
    holders = {"Namespace": namespace, "JobID": job, "Group": group, "Task": task}
    policy = {"Name": name, "Description": description, "Rules": rules, "JobACL": holders}
    client.put(route("acl", "policy", name), policy)
    echo(f'Successfully wrote "{name}" ACL policy!')


@api_command()
@argument("name")
@output_flags
def info(client: ApiClient, name: str, printer: Printer) -> None:
    policy = client.get(route("acl", "policy", name))
    if printer.emit(policy):
        return
    echo(pairs({key: policy[key] for key in ("Name", "Description", "CreateIndex", "ModifyIndex")}))
    if policy["JobACL"]:
        section("Associated Workload", pairs(policy["JobACL"]))
    section("Rules", policy["Rules"].replace("\r\n", "\n").rstrip())


@api_command()
@output_flags
def list_policies(client: ApiClient, printer: Printer) -> None:
    tables.show_list(
        client, printer, "/acl/policies", tables.names_and_descriptions, "No policies found"
    )


@api_command()
@output_flags
def show_self(client: ApiClient, printer: Printer) -> None:
    tables.show_list(
        client, printer, "/acl/policy/self", tables.names_and_descriptions, "No policies found"
    )


@api_command()
@argument("name")
def delete(client: ApiClient, name: str) -> None:
    client.delete(route("acl", "policy", name))
    echo(f"Successfully deleted {name} policy!")


@api_command()
@_role_fields
@output_flags
def create_role(
    client: ApiClient,
    name: str | None,
    description: str | None,
    policies: Sequence[str],
    printer: Printer,
) -> None:
    role = {"Name": name, "Description": description, "Policies": _links(policies)}
    _show_role(printer, client.put("/acl/role", role))


@api_command()
@argument("role_id")
@_role_fields
@switch("no-merge", "Replace the role with what the flags say.")
@output_flags
def update_role(
    client: ApiClient, role_id: str, name: str | None, description: str | None,
    policies: Sequence[str], no_merge: bool, printer: Printer,
) -> None:  # fmt: skip
    """Change a role. Policies that are named are added to those that it has."""
    path = route("acl", "role", role_id)
    role = {} if no_merge else client.get(path)
    given = {"Name": name, "Description": description}
    role |= {key: value for key, value in given.items() if value is not None}
    role["Policies"] = [*role.get("Policies", ()), *_links(policies)]
    _show_role(printer, client.put(path, role))


@api_command()
@argument("role_id")
@switch("by-name", "The argument is the role's name.")
@output_flags
def role_info(client: ApiClient, role_id: str, by_name: bool, printer: Printer) -> None:
    _show_role(printer, client.get(route("acl", "role", *["name"] * by_name, role_id)))


@api_command()
@output_flags
def list_roles(client: ApiClient, printer: Printer) -> None:
    def layout(roles: Sequence[Document], _: bool) -> str:
        return tables.columns(map(_role_details, roles))

    tables.show_list(client, printer, "/acl/roles", layout, "No ACL roles found")


@api_command()
@argument("role_id")
def delete_role(client: ApiClient, role_id: str) -> None:
    client.delete(route("acl", "role", role_id))
    echo(f"ACL role {role_id} successfully deleted")


def _links(names: Sequence[str]) -> list[Document]:
    return [{"Name": each} for each in names]


def _role_details(role: Document) -> Document:
    policies = ",".join(sorted(each["Name"] for each in role["Policies"]))
    return {key: role[key] for key in ("ID", "Name", "Description")} | {"Policies": policies}


def _show_role(printer: Printer, role: Document) -> None:
    if not printer.emit(role):
        indexes = {"Create Index": role["CreateIndex"], "Modify Index": role["ModifyIndex"]}
        echo(pairs(_role_details(role) | indexes))
