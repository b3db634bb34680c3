package git

import (
	"cmp"
	"context"
	"slices"
	"strings"

	"github.com/paddock-sandbox/paddock/internal/config/spec"
	"github.com/paddock-sandbox/paddock/internal/guest/protocol/layout"
	"github.com/paddock-sandbox/paddock/internal/sys/host"
)

// ParametersVariable holds settings that outrank every config file, as if they had been given with `git -c`. So they
// can differ from one command of a sandbox to the next, and none of them can land in the user's config.
const ParametersVariable = "GIT_CONFIG_PARAMETERS"

const (
	noCredentialPath = layout.RunDir + "/git-no-credential"
	// noCredentialScript is the last credential helper, so git runs it only if no other has answered.
	noCredentialScript = `test "$1" = get || exit 0
while IFS== read -r key value; do test "$key" = host && host=$value; done
case $host in
github.com) next='paddock auth import gh in this project' ;;
*gitlab*) next="paddock with --secret GITLAB_TOKEN@$host" ;;
*) next="paddock with --secret GIT_TOKEN@$host (for GitHub Enterprise: paddock auth import gh)" ;;
esac
echo "paddock: git has no credential for $host; outside the sandbox, run $next, and start this program again" >&2
`
	batchSSHPath = layout.RunDir + "/git-ssh"
	// batchSSHScript runs ssh for git, so that it fails where it would have asked for a password or about a host's key.
	batchSSHScript = `"${GIT_SSH:-ssh}" -o BatchMode=yes "$@"
status=$?
if test $status = 255 || test $status = 127; then
	if test -n "$SSH_AUTH_SOCK"; then
		echo "paddock: git could not log in over ssh; outside the sandbox, check ssh-add -l, and connect to that host once" >&2
	else
		echo "paddock: git could not log in over ssh; outside the sandbox, run paddock auth import gh in this project," \
			"or start paddock with --secret GIT_TOKEN@HOST or --ssh-agent" >&2
	fi
fi
exit $status
`
)

// A Credential is a secret that git uses for one host.
type Credential struct {
	// Host has a port unless that is 443. Secret is the secret's name.
	Host, User, Secret string
}

// forgeUser returns the user name that goes with a token on a public forge, or "" if host is not one.
func forgeUser(host string) string {
	switch host {
	case "github.com":
		return "x-access-token"
	case "gitlab.com", "codeberg.org":
		return "oauth2"
	case "bitbucket.org":
		return "x-token-auth"
	}
	return ""
}

// tokenUser returns the user name that goes with the token in a variable, or "" if that is no forge's variable.
func tokenUser(variable string) string {
	switch variable {
	case "GH_TOKEN", "GITHUB_TOKEN", "GH_ENTERPRISE_TOKEN", "GITHUB_ENTERPRISE_TOKEN":
		return "x-access-token"
	case "GIT_TOKEN", "GITLAB_TOKEN", "GITLAB_ACCESS_TOKEN", "GL_TOKEN", "GITEA_TOKEN", "FORGEJO_TOKEN":
		return "oauth2"
	case "BITBUCKET_TOKEN":
		return "x-token-auth"
	}
	return ""
}

// Credentials returns the credential for each host that has one. A secret counts if it has the name of a forge's token,
// or else if it is bound to a public forge. Of two that are alike in that, the later wins.
func Credentials(secrets []spec.Secret) (credentials []Credential) {
	for _, secret := range secrets {
		isForgeToken := tokenUser(secret.Name) != ""
		for _, name := range secret.Hosts {
			name = strings.TrimSuffix(strings.ToLower(name), ":443")
			c := Credential{Host: name, User: cmp.Or(forgeUser(name), tokenUser(secret.Name)), Secret: secret.Name}
			if c.User == "" || strings.HasPrefix(name, "api.") {
				continue
			}
			i := slices.IndexFunc(credentials, func(other Credential) bool { return other.Host == name })
			if i < 0 {
				credentials = append(credentials, c)
			} else if isForgeToken || tokenUser(credentials[i].Secret) == "" {
				credentials[i] = c
			}
		}
	}
	return credentials
}

// Access describes how one command's git reaches its remotes.
type Access struct {
	Spec *spec.Spec
	// HasSSHAgent is set if the sandbox can use the user's ssh agent.
	HasSSHAgent bool
	// StandIn returns the stand-in of a secret.
	StandIn func(name string) string
	// Checkouts are the user's working trees, whose remotes may be written in ways of their own.
	Checkouts []string
}

// Parameters returns the value of ParametersVariable that gives git its credentials, and makes it use HTTPS where ssh
// cannot work.
func (a Access) Parameters(ctx context.Context, h host.Host) string {
	var (
		settings  []Setting
		httpsOnly []string
	)
	for _, c := range Credentials(a.Spec.Secrets) {
		address := "https://" + c.Host
		// The stand-in is spelled out, because some agents hide variables with names like a token's from their commands.
		helper := `!f() { test "$1" != get || printf 'username=%s\npassword=%s\n' ` + c.User + " " + a.StandIn(c.Secret) + "; }; f"
		settings = append(settings,
			// An empty value drops the earlier helpers, whose credentials the gateway would refuse.
			Setting{"credential." + address + ".helper", ""}, Setting{"credential." + address + ".helper", helper},
			// Over HTTP/2, Debian 12's git sometimes corrupts a push of more than 1 MiB.
			Setting{"http." + address + ".version", "HTTP/1.1"})
		_, guarded := a.Spec.Pushes.Guard(hostName(c.Host))
		if (guarded || !a.HasSSHAgent) && !strings.Contains(c.Host, "*") {
			httpsOnly = append(httpsOnly, c.Host)
		}
	}
	settings = append(settings, Setting{"credential.helper", "!sh " + noCredentialPath})
	return formatParameters(append(settings, a.sshRewrites(ctx, h, httpsOnly)...))
}

// hostName removes the port from HOST[:PORT].
func hostName(authority string) string {
	name, _, _ := strings.Cut(authority, ":")
	return name
}

// sshRewrites returns the settings that turn ssh addresses on the given hosts into HTTPS addresses.
func (a Access) sshRewrites(ctx context.Context, h host.Host, hosts []string) (settings []Setting) {
	if len(hosts) == 0 {
		return nil
	}
	rewrite := func(authority string, prefixes ...string) {
		for _, prefix := range prefixes {
			s := Setting{"url.https://" + authority + "/.insteadof", prefix}
			if !slices.Contains(settings, s) {
				settings = append(settings, s)
			}
		}
	}
	for _, authority := range hosts {
		name := hostName(authority)
		rewrite(authority, "git@"+name+":", "git@"+name+":/", "ssh://git@"+name+"/", "ssh://git@"+name+":22/", "ssh://"+name+"/", "git+ssh://git@"+name+"/")
	}
	for _, r := range a.sshRemotes(h) {
		// Resolving an alias starts a process, so it is done only for a name that is not known already.
		name := r.Host
		hasName := func(authority string) bool { return hostName(authority) == name }
		if !slices.ContainsFunc(hosts, hasName) {
			name = r.WebHost(ctx, h)
		}
		if i := slices.IndexFunc(hosts, hasName); i >= 0 {
			rewrite(hosts[i], r.SSHPrefix)
		}
	}
	return settings
}

// maxSSHPrefixes limits the different ssh addresses that are taken from the checkouts' configs.
const maxSSHPrefixes = 32

// sshRemotes returns one remote for each way in which the checkouts write an ssh address.
func (a Access) sshRemotes(h host.Host) (remotes []Remote) {
	for _, root := range a.Checkouts {
		for _, r := range Remotes(h, root) {
			isKnown := slices.ContainsFunc(remotes, func(other Remote) bool { return other.SSHPrefix == r.SSHPrefix })
			if r.SSHPrefix != "" && !isKnown && len(remotes) < maxSSHPrefixes {
				remotes = append(remotes, r)
			}
		}
	}
	return remotes
}

// formatParameters writes settings as ParametersVariable holds them, in the form that every version of git reads.
func formatParameters(settings []Setting) string {
	words := make([]string, len(settings))
	for i, s := range settings {
		words[i] = "'" + strings.ReplaceAll(s.Key+"="+s.Value, "'", `'\''`) + "'"
	}
	return strings.Join(words, " ")
}
