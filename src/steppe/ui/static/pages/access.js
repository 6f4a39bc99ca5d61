// ACL policies, roles and tokens.

import { get, path } from "../core/api.js";
import { h } from "../core/dom.js";
import { toDate } from "../core/format.js";
import { session } from "../core/session.js";
import * as ui from "../parts/basics.js";
import { description, fixedName } from "../parts/record-pages.js";

const RULES = 'namespace "default" {\n  policy = "read"\n}\n';
const TYPES = [
  ["client", "Client: what its policies and roles allow"],
  ["management", "Management: everything"],
];
const NO_POLICY = "There is no policy yet.";

export const POLICIES = {
  noun: "policy",
  title: "Policies",
  address: "/ui/administration/policies",
  listRoute: "acl/policies",
  route: (name) => path`acl/policy/${name}`,
  idOf: (policy) => policy.Name,
  nameOf: (policy) => policy.Name,
  searched: ["Name", "Description"],
  nothing: "A policy says what a token may do.",
  columns: {
    "Description.prose": (policy) => policy.Description,
    "Granted to workloads": (policy) => workloadsOf(policy) || ui.muted("–"),
  },
  valuesOf: ({ Name = "", Description = "", Rules = "" }) => ({ Name, Description, Rules }),
  bodyOf: (values, policy) => ({ ...policy, ...values, Name: values.Name.trim() }),
  fields: (form, policy) => [
    fixedName(form, policy),
    form.values.Name.trim() === "anonymous" &&
      ui.note("warn", "The policy of this name applies to every request that has no token."),
    description(form),
    form.textarea("Rules", "Rules", {
      required: true,
      rows: 16,
      placeholder: RULES,
      hint: policy?.JobACL && `It is also granted to the tasks of ${workloadsOf(policy)}.`,
    }),
  ],
  loss: () => "Every token and role that has this policy loses its rights at once.",
};

export const ROLES = {
  noun: "role",
  title: "Roles",
  address: "/ui/administration/roles",
  listRoute: "acl/roles",
  createRoute: "acl/role",
  route: (id) => path`acl/role/${id}`,
  idOf: (role) => role.ID,
  nameOf: (role) => role.Name,
  searched: ["Name", "Description"],
  nothing: "A role is a set of policies.",
  columns: {
    "Description.prose": (role) => role.Description,
    "Policies.prose": (role) => namesOf(role.Policies).join(", "),
  },
  loadChoices: () => get("acl/policies"),
  valuesOf: ({ Name = "", Description = "", Policies }) => ({
    Name,
    Description,
    Policies: namesOf(Policies).sort(),
  }),
  bodyOf: ({ Name, Description, Policies }) => ({
    Name: Name.trim(),
    Description,
    Policies: Policies.map((each) => ({ Name: each })),
  }),
  fields: (form, role, policies) => [
    form.input("Name", "Name", { required: true, maxlength: 128 }),
    description(form),
    policyBoxes(form, policies, namesOf(role?.Policies)),
  ],
  loss: () => "Every token that has this role loses its policies at once.",
};

export const TOKENS = {
  noun: "token",
  title: "Tokens",
  address: "/ui/administration/tokens",
  listRoute: "acl/tokens",
  createRoute: "acl/token",
  route: (id) => path`acl/token/${id}`,
  idOf: (token) => token.AccessorID,
  nameOf: (token) => token.Name || token.AccessorID,
  searched: ["Name", "AccessorID"],
  nothing: "Make one for each person or program that calls the cluster.",
  columns: {
    Type: (token) => ui.inline(token.Type, isOwn(token) && ui.badge("yours", "busy")),
    "Policies.prose": (token) => token.Policies?.join(", ") || ui.muted("–"),
    Roles: (token) => namesOf(token.Roles).join(", ") || ui.muted("–"),
    Created: (token) => ui.when(token.CreateTime),
    Expires: expiryOf,
  },
  loadChoices: () => Promise.all([get("acl/policies"), get("acl/roles")]),
  valuesOf: ({ Name = "", Type = "client", Policies, Roles }) => ({
    Name,
    Type,
    Policies: (Policies ?? []).toSorted(),
    Roles: (Roles ?? []).map((role) => role.ID).sort(),
    Lifetime: "",
  }),
  bodyOf: ({ Name, Type, Policies, Roles, Lifetime }) => ({
    Name,
    Type,
    ExpirationTTL: Lifetime.trim(),
    ...(Type === "client" && { Policies, Roles: Roles.map((ID) => ({ ID })) }),
  }),
  fields: tokenFields,
  created: showSecret,
  loss: (token) =>
    isOwn(token)
      ? "You are signed in with this token, so you lose your access at once."
      : "Whoever uses this token loses their access at once. It cannot be brought back.",
};

function tokenFields(form, token, [policies, roles]) {
  const own = (token?.Roles ?? []).filter(({ ID }) => !roles.some((role) => role.ID === ID));
  const roleChoices = [...roles, ...own].map((role) => [role.ID, role.Name || role.ID]);
  const hint = "Such as 8h. With none, the token never expires. This cannot be changed later.";
  const details = token && { "Accessor ID": ui.code(token.AccessorID), Expires: expiryOf(token) };
  return [
    details && ui.facts(details),
    token && isOwn(token) && ui.note("warn", "You are signed in with this token."),
    form.input("Name", "Name", { maxlength: 256 }),
    form.select("Type", "Type", TYPES),
    form.values.Type === "client" && [
      policyBoxes(form, policies, token?.Policies ?? []),
      form.checkboxes("Roles", "Roles", roleChoices, "There is no role yet."),
    ],
    !token && form.input("Lifetime", "Lifetime", { hint }),
  ];
}

/** A policy that has been deleted stays on offer while the record names it. */
function policyBoxes(form, policies, named) {
  const known = namesOf(policies);
  const labelOf = (name) => (known.includes(name) ? name : `${name} (does not exist)`);
  const names = new Set([...known, ...named, ...form.values.Policies]);
  const choices = [...names].map((name) => [name, labelOf(name)]);
  return form.checkboxes("Policies", "Policies", choices, NO_POLICY);
}

function showSecret(page, token) {
  const box = { readonly: true, value: token.SecretID, onfocus: ({ target }) => target.select() };
  const title = token.Name || "The new token"; // its accessor ID would pass for the secret
  const hint = "Copy it now: these pages do not show it again.";
  page.show(() => [
    ui.heading({ trail: [ui.link(TOKENS.address, TOKENS.title)], title }),
    ui.card(
      { key: "secret" },
      h(
        "div.stack.page-form",
        ui.field("Secret ID", h("input.mono", box), hint),
        ui.inline(ui.linkButton("Done", TOKENS.address, { kind: "primary" })),
      ),
    ),
  ]);
  document.querySelector("main input").focus();
}

function isOwn({ AccessorID }) {
  return AccessorID === session.token?.AccessorID;
}

function expiryOf({ ExpirationTime }) {
  if (!ExpirationTime) return "never";
  return toDate(ExpirationTime) > Date.now() ? ui.when(ExpirationTime) : ui.badge("expired", "bad");
}

function namesOf(records) {
  return (records ?? []).map((each) => each.Name || each.ID);
}

function workloadsOf({ JobACL }) {
  const { Namespace, JobID, Group, Task } = JobACL ?? {};
  return [Namespace, JobID, Group, Task].filter(Boolean).join(" / ");
}
