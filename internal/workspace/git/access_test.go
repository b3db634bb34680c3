package git

import (
	"slices"
	"strings"
	"testing"

	"github.com/paddock-sandbox/paddock/internal/config/spec"
	"github.com/paddock-sandbox/paddock/internal/network/policy"
)

func TestCredentialsComeFromForgeSecrets(t *testing.T) {
	got := Credentials([]spec.Secret{
		{Name: "GH_TOKEN", Hosts: []string{"GitHub.com:443", "api.github.com"}},
		{Name: "OTHER", Hosts: []string{"github.com", "codeberg.org", "pay.example"}},
		{Name: "GITLAB_TOKEN", Hosts: []string{"code.example:8443"}},
	})
	want := []Credential{{"github.com", "x-access-token", "GH_TOKEN"}, {"codeberg.org", "oauth2", "OTHER"}, {"code.example:8443", "oauth2", "GITLAB_TOKEN"}}
	if !slices.Equal(got, want) {
		t.Errorf("got %v", got)
	}
}

func TestSSHRemotesAreRewrittenUnlessSSHWorks(t *testing.T) {
	push, err := policy.ParsePush("github.com/acme/shop", []string{"*"})
	if err != nil {
		t.Fatal(err)
	}
	h := newScratchHome(t)
	for _, c := range []struct {
		hasAgent, want bool
		pushes         policy.Pushes
	}{{false, true, nil}, {true, false, nil}, {true, true, policy.Pushes{push}}} {
		s := &spec.Spec{Secrets: []spec.Secret{{Name: "GH_TOKEN", Hosts: []string{"github.com"}}}, Pushes: c.pushes}
		parameters := Access{Spec: s, HasSSHAgent: c.hasAgent, StandIn: strings.ToLower}.Parameters(t.Context(), h.host)
		if strings.Contains(parameters, "insteadof") != c.want {
			t.Errorf("%+v gives %s", c, parameters)
		}
	}
}

func FuzzParseRemoteURL(f *testing.F) {
	for address, want := range map[string]Remote{
		"git@GitHub.com:acme/shop.git":      {Host: "github.com", Path: "acme/shop", SSHPrefix: "git@GitHub.com:"},
		"ssh://me@code.example:2222/a/b/c":  {Host: "code.example", Path: "a/b/c", SSHPrefix: "ssh://me@code.example:2222/"},
		"https://me:pw@code.example:443/a/": {Host: "code.example", Path: "a"},
		"../shop":                           {},
		"-oProxyCommand=x:acme/shop":        {},
	} {
		if got, _ := ParseRemoteURL(address); got != want {
			f.Errorf("%s gives %+v", address, got)
		}
		f.Add(address)
	}
	f.Fuzz(func(t *testing.T, address string) {
		r, ok := ParseRemoteURL(address)
		if ok && r.SSHPrefix != "" && (!isPlainWord(r.Host) || strings.Contains(r.SSHPrefix, "\x00")) {
			t.Errorf("%q gives %+v", address, r)
		}
	})
}
