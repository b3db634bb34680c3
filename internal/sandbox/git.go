package sandbox

import (
	"context"
	"slices"
	"strings"

	"github.com/paddock-sandbox/paddock/internal/config/spec"
	"github.com/paddock-sandbox/paddock/internal/network/gateway"
	"github.com/paddock-sandbox/paddock/internal/network/secret"
	"github.com/paddock-sandbox/paddock/internal/state/store"
	"github.com/paddock-sandbox/paddock/internal/workspace/git"
)

// withGitAccess returns a command's environment with the settings that let git and gh use the secrets of s. They are
// made for each command, because a later user of the sandbox can bring a secret.
func (in *instance) withGitAccess(ctx context.Context, env []spec.Var, s *spec.Spec) []spec.Var {
	access := git.Access{Spec: s, HasSSHAgent: in.Spec.SSHAgent != "", StandIn: in.Box.StandIn, Checkouts: []string{s.Workspace}}
	if ticket := in.Box.Record.Ticket; ticket != nil {
		for _, repo := range ticket.Repos {
			access.Checkouts = append(access.Checkouts, repo.Origin)
		}
	}
	parameters := strings.TrimSpace(lastValue(env, git.ParametersVariable) + " " + access.Parameters(ctx, in.Host))
	env = append(env, spec.Var{Name: git.ParametersVariable, Value: parameters})

	// gh ignores the remotes on an enterprise server, unless GH_HOST names it.
	credentials := git.Credentials(s.Secrets)
	isEnterprise := func(c git.Credential) bool {
		return strings.HasSuffix(c.Secret, "_ENTERPRISE_TOKEN") || strings.HasSuffix(c.Host, ".ghe.com")
	}
	isPublic := func(c git.Credential) bool { return c.Host == "github.com" }
	i := slices.IndexFunc(credentials, isEnterprise)
	if i >= 0 && !slices.ContainsFunc(credentials, isPublic) && lastValue(env, "GH_HOST") == "" {
		env = append(env, spec.Var{Name: "GH_HOST", Value: credentials[i].Host})
	}
	return env
}

// importedLogins returns the secrets of s that stand for the user's gh login.
func importedLogins(s *spec.Spec) []spec.Secret {
	return slices.DeleteFunc(slices.Clone(s.Secrets), func(s spec.Secret) bool { return s.Grant == nil })
}

// addGitHubLogins adds the user's gh logins, and their limits, to the gateway's settings. gh runs only when a request
// needs its token, so it neither slows a start nor stops one.
func (in *instance) addGitHubLogins(c *gateway.Config, a access) {
	for _, login := range a.gitHubLogins {
		// A secret that another user has brought has the same stand-in, and is not limited.
		if slices.ContainsFunc(a.secrets, func(b secretBinding) bool { return b.name == login.Name && slices.Contains(login.Hosts, b.host) }) {
			continue
		}
		standIn := in.Box.StandIn(login.Name)
		c.Secrets = append(c.Secrets, gateway.Secret{
			Name: login.Name, StandIn: standIn, Value: secret.Unread(login.Grant.Host), Hosts: login.Hosts,
			Renew: func(ctx context.Context) (string, error) { return in.runSecretCommand(ctx, login.Command) },
		})
		c.GitHubLogins = append(c.GitHubLogins, gateway.GitHubLogin{
			Secret: login.Name, StandIn: standIn, Grant: *login.Grant,
			Cleared: func() bool {
				imports, _ := in.Store.GitHubImports() // A file that cannot be read grants nothing.
				return !slices.ContainsFunc(imports, func(i store.GitHubImport) bool { return i.Host == login.Grant.Host })
			},
		})
	}
}
