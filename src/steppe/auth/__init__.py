"""Access control: ACL policies, the permissions that they grant, and JWT and OIDC logins."""
