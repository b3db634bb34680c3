package agent

import (
	"strings"

	"github.com/paddock-sandbox/paddock/internal/config/spec"
	"github.com/paddock-sandbox/paddock/internal/workspace/git"
)

// describeGitAccess says where git can log in, what the user's gh login allows, and whether commits are signed.
func describeGitAccess(b *strings.Builder, s *spec.Spec) {
	var hosts, repositories []string
	for _, credential := range git.Credentials(s.Secrets) {
		hosts = append(hosts, codeSpan(credential.Host))
	}
	writeList(b, "git is logged in to these hosts, for fetch, push, LFS and submodules. Leave the remotes as they are, even ssh ones:", hosts)
	b.WriteString("\nWhere git has no credential, it fails at once and says what the user can do. Never ask for a password.\n")
	for _, secret := range s.Secrets {
		if secret.Grant == nil {
			continue
		}
		for _, name := range secret.Grant.Write {
			repositories = append(repositories, codeSpan(secret.Grant.Host+"/"+name)+": read, push, and open, edit and comment on pull requests and issues")
		}
		for _, name := range secret.Grant.Read {
			repositories = append(repositories, codeSpan(secret.Grant.Host+"/"+name)+": read")
		}
	}
	writeList(b, "git and gh have the user's login only for the repositories below. It cannot merge, review, release or change settings. "+
		"For any other repository, git and `gh api repos/...` read what is public, and other gh commands are refused:", repositories)
	if s.SSHAgent == "" {
		b.WriteString("\nYour commits are not signed. Do not pass -S, or make a key.\n")
	} else {
		b.WriteString("\nssh can sign with the user's ssh agent. The keys stay outside. " +
			"If the user signs commits with a key in it, git signs yours by itself.\n")
	}
}
